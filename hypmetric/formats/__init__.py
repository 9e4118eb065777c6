"""Stored files. ``checkpoints`` writes and reads the newest format, and the ``older_`` modules convert on reading.

The rest of the code sees only the newest format. Each conversion looks at what a file holds, so a second pass changes
nothing. See ``docs/compatibility.md``.
"""
