"""The ``hypmetric`` command: its entry point, the flags that commands share, and one file for each command."""
