"""Bringing a project's keys up to date. Format 1 knew a photo by its file hash, and its audits kept no guesses.

No step of the log is changed. The project notes what each former key stands for, and reads its steps with that.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from hypmetric.files.decisions import Decisions
from hypmetric.files.project import Project
from hypmetric.files.storage import digest
from hypmetric.images.identity import both_keys, hash_of_file, photo_keys
from hypmetric.readers.projects import likely_files

DECODED_DIFFERENTLY = (".heic", ".heif", ".avif")  # Their pixels may change with the version of the decoder.


def follow_former_keys(project: Project, files: Sequence[Path]) -> None:
    """Key anew the photos that the project knows by a file hash. They are where they were, or among these."""
    wanted, found = project.file_hashes(), {}
    tried = set[Path]()
    if wanted:
        for path in chain(likely_files(project, set(wanted.values())), files):
            if path not in tried and (former := wanted.pop(file_hash := hash_of_file(path), None)):
                found[former] = photo_keys([path], [file_hash])[0]
            tried.add(path)
            if not wanted:
                break
    changed = {former: key for former, key in found.items() if former != key}
    if changed:
        project.restate(changed)


def note_fragile_keys(project: Project, files: Mapping[str, Path]) -> None:
    """Note the file hashes of those of these labelled photos whose key depends on the decoder."""
    fragile = {key: both_keys(path) for key, path in files.items() if path.suffix.lower() in DECODED_DIFFERENTLY}
    hashes = {key: file_hash for key, (now, file_hash) in fragile.items() if now == key}
    if hashes:
        project.note_file_hashes(hashes)


def former_audit_stands(project: Project, decisions: Decisions, readable: Sequence[Path]) -> bool:
    """Return whether an audit of format 1 still holds. It rests on the folder's files and the other labels."""
    drawn, logged = set(decisions.audit["drawn"]), {key: former for former, key in project.restated_keys().items()}
    labels = {logged.get(key, key): label for key, label in decisions.labels.items() if key not in drawn}
    return bool(digest(sorted(set(map(hash_of_file, readable))), labels) == decisions.audit["basis"])
