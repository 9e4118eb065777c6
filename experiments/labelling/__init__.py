"""The steps behind ``classify``, ``score`` and ``export``: from users' photos to tables, pages and sorted folders."""
