"""Finding the near-duplicates in a user's data, such as the frames of one burst, to keep them in one split."""

import numpy as np
import torch

from hypmetric.datamodules.corpus import Corpus
from hypmetric.runtime.arrays import origin_for, shifted
from hypmetric.runtime.loading import Indices
from hypmetric.splits.feature_duplicates import duplicate_sets
from hypmetric.splits.groups import connected, first_alike
from hypmetric.splits.image_duplicates import duplicates_among


def first_duplicates(corpus: Corpus) -> Indices:
    """Return, for each row, the first row of its class that it is a copy or a near-duplicate of, as ``[N]``.

    A row with no earlier copy gets its own number. So does every row of a standard data set, which is not searched.
    """
    rows, labels = np.arange(len(corpus)), torch.from_numpy(corpus.labels)
    if corpus.holds_bare_features:
        vectors = corpus.vectors(rows)
        return duplicate_sets(torch.from_numpy(shifted(vectors, origin_for(vectors))), labels, of_photos=False).numpy()
    looks = corpus.looks(rows)
    if not looks:
        return rows
    return duplicates_among(torch.from_numpy(np.stack([look.thumbnail for look in looks])), labels)


def across_classes(corpus: Corpus, originals: Indices) -> Indices:
    """Join the sets of ``first_duplicates`` that hold the very same image under different labels."""
    return connected(originals, first_alike(corpus.content_keys(np.arange(len(corpus))).tolist()))
