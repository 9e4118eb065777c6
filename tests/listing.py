"""Writing a user's files from a dictionary, and listing the examples that the readers find in them."""

from pathlib import Path

import samples

from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples


def write(files):
    """Text or bytes for each path. A path with nothing gets an image."""
    pictures = iter(samples.pictures(len(files), 1)[0])
    for name, contents in files.items():
        data = samples.png(next(pictures)) if contents is None else contents
        samples.write(Path(name), data.encode() if isinstance(data, str) else data)


def read(root, **columns):
    found = list_examples(Path(root), LayoutFlags(**columns))
    return [(str(e.file.path), e.file.label, *filter(None, [e.split])) for e in found.examples]
