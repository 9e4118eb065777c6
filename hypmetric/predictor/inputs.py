"""What Python code hands to ``FewShotClassifier``: photos or features, and labels, in their many forms."""

import datetime
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from hypmetric.errors import InputError, listing, require
from hypmetric.images.folders import find_images
from hypmetric.runtime.arrays import as_array
from hypmetric.runtime.skipped import Skipped

ONE_CLASS = "The support set has only 1 class. Give examples or names of at least two."


class Examples(NamedTuple):
    """The arguments of ``fit``, checked and in one form. They are ``photos``, or else a ``table`` of features."""

    photos: list[Any] | None
    table: NDArray[Any]  # [N, n], and empty beside photos.
    labels: list[Any]  # As values that a file may hold.
    groups: list[str]
    dtype: np.dtype[Any]  # Of the labels as they were given.
    is_grey_stack: bool  # Whether the photos came as one array [N, H, W].


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn scikit-learn's refusals into an ``InputError`` with the same words."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def unwrapped(X: Any) -> Any:
    """Return photos as a list, and a tensor as an array.

    Photos may come as one path, a folder, one image, an iterator, or a data frame's column.
    """
    if isinstance(X, str | os.PathLike):
        skipped = Skipped()
        photos = list(find_images(Path(X), skipped)) if Path(X).is_dir() else [X]
        skipped.announce()
        require(bool(photos), f"There are no images in {X}.")
        return photos
    if isinstance(X, Image.Image):
        return [X]
    if hasattr(X, "iloc") and X.size and isinstance(X.to_numpy().flat[0], str | os.PathLike | Image.Image):
        remedy = "Pass its column of paths, or only its columns of features."
        require(X.size == len(X), f"The data frame holds text beside other columns. {remedy}")
        return X.to_numpy().ravel().tolist()
    if isinstance(X, Iterator | list | tuple) or (hasattr(X, "iloc") and X.ndim == 1):
        return [as_array(item) for item in X]
    X = as_array(X)
    is_one_image = isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[-1] in (1, 3, 4)  # No image is so narrow.
    return [X] if is_one_image else X


def are_images(X: Any) -> bool:
    """Return whether ``X`` is a sequence of paths, PIL images or pixel arrays, and not a table of numbers."""
    dimensions = getattr(X, "ndim", None)
    if dimensions in (0, 2) or not (dimensions or isinstance(X, list)):
        return False
    first = next(iter(X), None)
    return isinstance(first, str | os.PathLike | Image.Image) or np.ndim(first) >= 2  # type: ignore[arg-type]


def checked_labels(y: Any) -> NDArray[Any]:
    """Return the labels as an array ``(N,)``. Refuse them if any is missing, or if they mix text and numbers."""
    require(y is not None, "This classifier requires y to be passed, but the target y is None.")
    y = [y] if isinstance(y, str) else [*map(as_array, y)] if isinstance(y, Iterator | list | tuple) else as_array(y)
    given = np.asarray(y, dtype=object).ravel().tolist()  # Among text, NumPy would turn NaN into a class "nan".
    several = len(given) > len(np.atleast_1d(np.asarray(y, dtype=object)))
    several = several or any(isinstance(label, list | tuple | set) or np.ndim(label) for label in given)
    require(not several, "y should be a 1d array, but it has a list of labels for each example. Give each one class.")
    # pandas's missing value is not equal to itself either, and refuses to be a bool.
    absent = [row for row, label in enumerate(given) if label is None or str(label == label) != "True"]
    if absent:
        raise InputError(f"y has NaN or no label in the rows {absent[:5]}. Drop them, or pass them as `unlabelled`.")
    labels: NDArray[Any] = column_or_1d(np.asarray(y), warn=True)
    if labels.dtype == object and all(isinstance(label, datetime.date) for label in given):
        require(not any(getattr(label, "tzinfo", None) for label in given), "Pass times with a zone as text.")
        labels = labels.astype("datetime64")
    if labels.dtype.kind not in "mM":
        kinds = {isinstance(label, str) for label in labels.tolist()}
        require(len(kinds) < 2, "y mixes text and numbers. Make all labels text.")
        with warnings.catch_warnings(action="ignore"):  # That y may be a regression target, at one example a class.
            check_classification_targets(labels)
    return labels


def checked_groups(groups: Any, count: int) -> list[str]:
    """Return the group of each of ``count`` examples as text, which is ``""`` for an example that has none."""
    if groups is None:
        return [""] * count
    if isinstance(groups, Iterator | list | tuple):
        given = [*map(as_array, groups)]
    else:
        given = np.atleast_1d(np.asarray(as_array(groups), object)).tolist()
    require(len(given) == count, f"There are {count} examples, but {len(given)} groups. Give one for each.")
    return ["" if group is None or str(group == group) != "True" else str(group) for group in given]


def checked_parents(parents: Mapping[Any, str | Sequence[str]], classes: list[Any]) -> dict[Any, tuple[str, ...]]:
    """Return the nodes above each class in the class tree, from paths such as ``Fruit/Apple`` or from lists."""
    require(set(parents) <= set(classes), f"parents names {listing(set(parents) - set(classes))}, which y lacks.")
    split = {name: above.split("/") if isinstance(above, str) else above for name, above in parents.items()}
    return {name: tuple(filter(None, map(str, split.get(name, ())))) for name in classes}


def plain_names(classes: NDArray[Any]) -> list[Any]:
    """Return the classes as values that a file may hold. ``np.array(names, classes.dtype)`` brings them back."""
    if classes.dtype.kind in "mM":
        return list(classes.astype(str if classes.dtype.kind == "M" else int).tolist())
    return [name.item() if isinstance(name, np.generic) else name for name in classes]


def checked_examples(
    X: Any, y: Any, groups: Any, described: Mapping[Any, str], as_table: Callable[[Any], NDArray[Any]]
) -> Examples:
    """Check the arguments of ``fit``. With ``described`` classes there may be no examples.

    ``as_table`` is the estimator's check of features, which also records the names of their columns.
    """
    X = unwrapped(X)
    no_examples = X is None or (isinstance(X, list) and not X)
    only_names = bool(described) and no_examples and (y is None or not len(y))
    of_photos = only_names or are_images(X)
    require(of_photos or not described, "Class names can be compared only with images. Pass those, or no `classes`.")
    if only_names:
        X, y = [], np.array([])
    with as_input_errors():
        photos, table = (list(X), np.empty((0, 0))) if of_photos else (None, as_table(X))
        y = y if only_names else checked_labels(y)
        check_consistent_length(photos if of_photos else table, y)
    classes, numbers = np.unique(y, return_inverse=True)
    require(len({*classes.tolist(), *described}) > 1, ONE_CLASS)
    labels, groups = list(map(plain_names(classes).__getitem__, numbers)), checked_groups(groups, len(y))
    kinds = {isinstance(name, str) for name in (*labels[:1], *described)}
    require(len(kinds) < 2, "`classes` and y mix text and numbers. Give `classes` as {label: description}.")
    return Examples(photos, table, labels, groups, classes.dtype, of_photos and getattr(X, "ndim", None) == 3)
