"""Stored files. ``checkpoints`` writes and reads the newest format, and the ``older_`` modules convert on reading.

The rest of the code sees only the newest layout. It deals with what an older file never recorded, such as the images
that a run has seen, where it would use that. A second conversion changes nothing. See ``docs/compatibility.md``.
"""
