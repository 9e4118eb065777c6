"""A labelling project: a folder with one SQLite file, which holds the log of a person's decisions.

Rows are only ever added to the table ``steps``, and undoing or redoing a step adds a row too. The other tables hold no
decisions. They note the project's settings, and where and how its photos are found.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from threading import RLock
from typing import Any, Literal

from hypmetric.errors import InputError, require
from hypmetric.files.decisions import KEY, Decisions, History, Step
from hypmetric.files.paths import is_file, relative_path
from hypmetric.files.storage import atomic_path, holding
from hypmetric.runtime.console import log

LOG = "decisions.sqlite"
FORMAT = 2
APPLICATION = int.from_bytes(b"hypm")  # SQLite keeps this number in the file's header.
SCHEMA = f"""
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = 1;
-- `step` is the JSON of [summary, changes], NULL to undo the latest step, or "redo" to take that back.
CREATE TABLE steps (id INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, step TEXT);
-- `key` is a photo's, or empty for a folder. `paths` is the JSON of [path from the project, absolute path].
CREATE TABLE places (key TEXT NOT NULL, paths TEXT NOT NULL, PRIMARY KEY (key, paths));
"""
FORMAT_2 = (  # What it adds to the tables of format 1.
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # The photos whose key has to be made again from a file with this hash, if another comes out.
    "CREATE TABLE file_hashes (key TEXT PRIMARY KEY, file_hash TEXT NOT NULL)",
    # `now` is the JSON of the key that a former one stands for, or of the audit that a former basis stands for.
    "CREATE TABLE restated (former TEXT PRIMARY KEY, now TEXT NOT NULL)",
    "PRAGMA user_version = 2",
)
FOLDER = ""


def is_project(folder: Path) -> bool:
    """Return whether the folder is a labelling project."""
    return is_file(folder / LOG)


def start_project(folder: Path) -> None:
    """Make the folder an empty project, unless it is a project already."""
    remedy = "Give the project a new or empty folder."
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. {remedy}")
    folder.mkdir(parents=True, exist_ok=True)
    if is_project(folder):
        return
    is_empty = all(path.name.startswith((".", LOG)) for path in folder.iterdir())
    require(is_empty, f"{folder} has no {LOG}, so it is no labelling project, and it holds other files. {remedy}")
    with holding(folder / LOG):
        if not is_project(folder):  # Another process may have been faster.
            with atomic_path(folder / LOG) as temporary, closing(sqlite3.connect(temporary)) as database:
                database.executescript(SCHEMA)


def address_of(file: PurePath) -> str:
    """Return the URI that opens a log only if it exists. One that has been moved must not give way to an empty one."""
    place = file.as_uri().removeprefix("file://")
    on_a_share = not place.startswith("/")  # SQLite takes the host of a Windows share only as a part of the path.
    return f"file://{'//' if on_a_share else ''}{place}?mode=rw"


class Project:
    """An open project. Several threads and processes may use one, and each sees the others' steps."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, (folder / LOG).resolve()
        self._history, self._lock, self._format = History(), RLock(), 1
        self._snapshot = Decisions(version=-1)
        with self._database() as database:
            (application,) = database.execute("PRAGMA application_id").fetchone()
            (number,) = database.execute("PRAGMA user_version").fetchone()
            require(application == APPLICATION, self._damaged("it is empty, or another program's"))
            require(number <= FORMAT, f"{folder} has format {number}, from a later hypmetric. Upgrade to open it.")
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            require(verdict == "ok", self._damaged(verdict.splitlines()[-1]))
            self._catch_up(database)

    def _damaged(self, reason: object) -> str:
        remedy = "Restore it from a backup, or start another project."
        return f"{self.folder / LOG} is damaged ({reason}), and is left as it is. {remedy}"

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """Connect, and commit on leaving. The commit returns only when the disk has the rows."""
        try:
            with (
                self._lock,
                closing(sqlite3.connect(address_of(self._file), timeout=30, uri=True)) as database,
                database,
            ):
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync ends in the disk's own cache.
                yield database
        except sqlite3.OperationalError as error:
            remedy = "Check that it is still there and writable, and that the disk has room."
            raise InputError(f"Cannot use {self.folder / LOG}: {error}. {remedy}") from error
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise InputError(self._damaged(error)) from error

    def upgrade(self) -> None:
        """Add the tables of the present format, which is needed to write. The keys so far are file hashes."""
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            if database.execute("PRAGMA user_version").fetchone() == (1,):
                for statement in FORMAT_2:
                    database.execute(statement)
                steps = database.execute("SELECT step FROM steps WHERE step IS NOT NULL").fetchall()
                keys = {key for (text,) in steps for key in KEY.findall(text)}
                database.executemany("INSERT INTO file_hashes VALUES (?, ?)", [(key, key) for key in keys])

    # The decisions

    def _start_again_if_replaced(self, database: sqlite3.Connection) -> None:
        """Forget what was read, if the file is another one now, such as a backup, or if more keys are restated."""
        history, (number,) = self._history, database.execute("PRAGMA user_version").fetchone()
        require(number >= self._format, f"{self.folder / LOG} was replaced by an older one. Open the project again.")
        self._format = number
        (restatements,) = database.execute("SELECT count(*) FROM restated").fetchone() if number > 1 else (0,)
        latest = database.execute("SELECT time, step FROM steps WHERE id = ?", [history.rows]).fetchone()
        is_replaced = latest != history.latest_row
        if is_replaced:
            log.warning("%s was replaced while it was open. Its labels are now the ones that count.", self.folder / LOG)
        if is_replaced or restatements != len(history.restated):
            restated = database.execute("SELECT former, now FROM restated").fetchall() if restatements else []
            version = self._snapshot.version + 1
            self._history = History({former: json.loads(now) for former, now in restated}, version)

    def _catch_up(self, database: sqlite3.Connection) -> Decisions:
        """Replay the rows that are new, and return the decisions as they then stand."""
        self._start_again_if_replaced(database)
        history = self._history
        new = database.execute("SELECT id, time, step FROM steps WHERE id > ? ORDER BY id", [history.rows])
        for number, *row in new:
            require(number == history.rows + 1, self._damaged(f"step {history.rows + 1} is missing"))
            try:
                history.replay(tuple(row))
            except (ValueError, TypeError, AttributeError, IndexError) as error:
                raise InputError(self._damaged(f"step {number} cannot be read")) from error
        if self._snapshot.version != history.state.version:
            self._snapshot = history.state.copy()
        return self._snapshot

    def decisions(self) -> Decisions:
        """Return the decisions as the log has them now. Later steps do not change the object."""
        with self._database() as database:
            return self._catch_up(database)

    def record(
        self,
        make: Callable[[Decisions], Step | Literal["undo", "redo"]],
        seen: int | None = None,
        photos: Mapping[str, Path] = {},
    ) -> Decisions:
        """Add one row to the log, and return the decisions after it.

        Args:
            make: Gives the step for the decisions as they stand, or says to undo or redo one.
            seen: The version that the person was looking at. If the log has gone on since, the step is refused.
            photos: The files of the photos that the step labels, by key.
        """
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")  # No other writer comes between the reading and the writing.
            before = self._catch_up(database)
            require(seen in (None, before.version), "The project was changed elsewhere just now. Look again.")
            step = make(before)
            require(step != "undo" or bool(before.last), "There is nothing to undo.")
            require(step != "redo" or bool(before.undone), "There is nothing to redo.")
            database.execute("INSERT INTO steps (step) VALUES (?)", [None if step == "undo" else json.dumps(step)])
            self._note(database, photos)
        return self.decisions()

    # Settings

    def note(self, name: str) -> Any:
        """Return what the project has noted under this name, or ``None``."""
        rows = self._rows("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_note(self, name: str, value: Any) -> None:
        """Note plain values under a name. That is no step, and is not undone."""
        if value != self.note(name):
            with self._database() as database:
                database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def _rows(self, query: str, *values: str) -> list[Any]:
        """Ask one of the tables that format 1 lacks."""
        with self._database() as database:
            self._catch_up(database)
            return database.execute(query, values).fetchall() if self._format > 1 else []

    # Former keys

    def file_hashes(self) -> dict[str, str]:
        """Return the file hashes that keys may have to be made again from, each with the key that it has had."""
        return dict(self._rows("SELECT file_hash, key FROM file_hashes"))

    def note_file_hashes(self, hashes: Mapping[str, str]) -> None:
        """Note, by key, the file hashes of photos whose key may come out otherwise later."""
        with self._database() as database:
            database.executemany("INSERT OR REPLACE INTO file_hashes VALUES (?, ?)", hashes.items())

    def restated_keys(self) -> dict[str, str]:
        """Return the key that each former key stands for."""
        return {former: now for former, now in self._history.restated.items() if isinstance(now, str)}

    def restate(self, meanings: Mapping[str, Any]) -> None:
        """Say what former keys, or the bases of former audits, stand for from now on."""
        with self._database() as database:
            self._catch_up(database)
            onwards = {first: meanings[key] for first, key in self.restated_keys().items() if key in meanings}
            for former, now in (onwards | dict(meanings)).items():
                database.execute("INSERT OR REPLACE INTO restated VALUES (?, ?)", [former, json.dumps(now)])
                if isinstance(now, str):
                    database.execute("DELETE FROM file_hashes WHERE key = ?", [former])
                    database.execute("UPDATE OR REPLACE places SET key = ? WHERE key = ?", [now, former])

    # Where the photos are

    def _paths(self, path: Path) -> str:
        """Return a path in two forms. One holds if the project moves with the photos, and one if it moves alone."""
        return json.dumps([relative_path(path, self._file.parent), str(path.absolute())])

    def _note(self, database: sqlite3.Connection, photos: Mapping[str, Path]) -> None:
        database.executemany("DELETE FROM places WHERE key = ?", [[key] for key in photos])
        database.executemany("INSERT INTO places VALUES (?, ?)", [(k, self._paths(p)) for k, p in photos.items()])

    def note_places(self, photos: Mapping[str, Path], folders: Iterable[Path] = ()) -> None:
        """Note where labelled photos lie now, and folders in which to search for those that move later."""
        with self._database() as database:
            self._note(database, photos)
            rows = [(FOLDER, self._paths(folder.resolve())) for folder in folders]
            database.executemany("INSERT OR IGNORE INTO places VALUES (?, ?)", rows)

    def places(self) -> dict[str, list[Path]]:
        """Return each key's last known paths, which may lead nowhere. Those under ``FOLDER`` are folders."""
        found: dict[str, list[Path]] = {}
        with self._database() as database:
            for key, paths in database.execute("SELECT key, paths FROM places"):
                relative, absolute = json.loads(paths)
                found.setdefault(key, []).extend([Path(os.path.normpath(self._file.parent / relative)), Path(absolute)])
        return {key: list(dict.fromkeys(paths)) for key, paths in found.items()}
