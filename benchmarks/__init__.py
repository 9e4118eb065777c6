"""Speed and memory measurements. Run them with ``make bench``, on an otherwise idle machine."""
