"""Choosing among heads and preparations on held-out data."""
