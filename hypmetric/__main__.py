"""Runs the command as ``python -m hypmetric``, which is the form that ``torchrun -m`` needs."""

from hypmetric.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
