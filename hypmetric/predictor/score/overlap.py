"""Which of some photos are no fair test of a classifier, since they are its examples or were taken with them."""

from pathlib import Path

from hypmetric.files.paths import is_file
from hypmetric.images.decoding import shot_of
from hypmetric.images.looks import Look, glance, is_same_picture
from hypmetric.predictor.support import Support
from hypmetric.runtime.loading import in_threads
from hypmetric.splits.feature_duplicates import nearest_examples
from hypmetric.splits.groups import CAMERAS, GIVEN, LEAST_CAMERAS, SITTINGS, group_keys_of, known_as


def among_examples(examples: Support | None, photos: Support) -> set[str]:
    """Return the keys of the photos that are examples, or near copies of any."""
    if examples is None:
        return set()
    same = set(photos.keys) & set(examples.keys)
    if len(examples.classes) < 2 or not photos.keys:  # Nearness is judged by the distance between classes.
        return same
    closest, are_near = nearest_examples(photos.features, examples.features, examples.numbers())
    same |= {key for key, is_near in zip(photos.keys, are_near.tolist(), strict=True) if is_near}

    # Shrinking a photo can change its features much, so it is also held against its nearest example's file.
    originals = [examples.paths[row] for row in closest.tolist()]
    pairs = dict(zip(photos.keys, zip(photos.paths, originals, strict=True), strict=True))
    pairs = {key: pair for key, pair in pairs.items() if key not in same and is_file(Path(pair[1]))}
    files = list({path for pair in pairs.values() for path in pair})
    looks = dict(zip(files, in_threads(glance, list(map(Path, files))), strict=True))
    for key, (photo, example) in pairs.items():
        one, other = looks[example], looks[photo]
        if isinstance(one, Look) and isinstance(other, Look) and is_same_picture(one, other):
            same.add(key)
    return same


def in_groups_of(examples: Support | None, photos: Support) -> tuple[str, set[str]]:
    """Return the kind of the examples' groups, and the keys of the photos that belong to any of those groups."""
    if examples is None or not examples.group_keys or not photos.group_keys:
        return GIVEN, set()
    cameras = {one.camera for one in examples.group_keys} - {""}
    if any(one.given for one in examples.group_keys) and any(one.given for one in photos.group_keys):
        kind, theirs = GIVEN, {one.given for one in examples.group_keys}
        ours = [one.given for one in known_as(photos.group_keys, examples.group_keys)]
    elif len(cameras) >= LEAST_CAMERAS:
        kind, theirs, ours = CAMERAS, cameras, [one.camera for one in photos.group_keys]
    else:  # A sitting is known by its first photo, so both sets must be divided into sittings together.
        paths = [*examples.paths, *photos.paths]
        sittings = [one.sitting for one in group_keys_of([""] * len(paths), list(map(shot_of, paths)))]
        kind, theirs, ours = SITTINGS, set(sittings[: len(examples.paths)]), sittings[len(examples.paths) :]
    return kind, {key for key, group in zip(photos.keys, ours, strict=False) if group and group in theirs}
