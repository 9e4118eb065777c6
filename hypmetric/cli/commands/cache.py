"""``hypmetric cache``: listing and pruning what is stored under ``$HYPMETRIC_CACHE``."""

import argparse
from collections.abc import Sequence

from hypmetric.files.cache_entries import KINDS, REBUILT_QUICKLY, describe, find_entries, prune


def main(arguments: Sequence[str]) -> str:
    """List or prune the cache, and return the list or how much space was freed."""
    parser = argparse.ArgumentParser(
        "hypmetric cache",
        description="List or prune the cache. Data sets are never removed, and pretrained encoders only by name.",
    )
    parser.add_argument("action", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"an entry as listed, or a kind: {', '.join(KINDS)}")
    parser.add_argument("--older_than", type=float, metavar="DAYS", help="only entries unused for this long")
    options = parser.parse_args(arguments)
    if options.action == "prune":
        return prune(find_entries(options.names or REBUILT_QUICKLY, options.older_than))
    return describe(find_entries(options.names or KINDS, options.older_than))
