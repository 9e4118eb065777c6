"""The web application behind the page of ``hypmetric label``. It turns requests into calls of a ``Workspace``.

Photos are named by their keys alone, so no request can name a file. ``server`` decides who may ask.
"""

import hashlib
import io
import json
import secrets
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hypmetric.errors import InputError, require
from hypmetric.files.decisions import NO_CLASS, Decisions, Step
from hypmetric.images.decoding import UnreadableImage, load_image, read_photo
from hypmetric.images.identity import photo_keys
from hypmetric.labelling import audit, steps
from hypmetric.labelling.audit import AUDITED
from hypmetric.labelling.background import Background
from hypmetric.labelling.exports import export
from hypmetric.labelling.progress import TARGET, progress_of, require_target
from hypmetric.labelling.web.cards import NEAREST, card, mistakes
from hypmetric.pages.templates import html
from hypmetric.pages.thumbnails import small_jpeg
from hypmetric.predictor.labelled import LabelledPhoto

BATCH = 12  # Photos in the queue at a time.
SIMILAR = 60  # Photos in the view of those that are like one.
REMEMBERED = 16  # The ids of so many saved steps are kept, for a page whose answer got lost.
THUMBNAIL = 400  # The long side in pixels. The panel shows the same picture as the card, but larger.
POLICY = "default-src 'none'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"

WORK = {"export": "Exporting…", "scan": "Listing the photos…"}  # What takes long, and decides nothing.
CLASS_STEPS: dict[str, Callable[..., Step]] = {
    "add": steps.adding_class,
    "rename": steps.renaming,
    "merge": steps.merging,
    "delete": steps.deleting,
}


def _json(value: object, status: int = 200) -> Response:
    """Answer with JSON in ASCII, which can also hold the file names that are not valid Unicode."""
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def _described(decisions: Decisions) -> Response:
    names = {"classes": sorted(decisions.classes), "renamed": decisions.renamed, "confirmed": list(decisions.confirmed)}
    history = {"version": decisions.version, "last": decisions.last, "undone": decisions.undone}
    history["undoneKeys"] = decisions.undone_keys
    return _json({"labels": decisions.labels, "drawn": audit.standing(decisions), **names, **history})


def _class_for(typed: Any, classes: Collection[str]) -> str | None:
    """Return the label that is meant. A name is a known class in any case, also one that is newer than the page."""
    if typed in (None, NO_CLASS):
        return None if typed is None else NO_CLASS
    name = steps.class_name(typed)
    return name if name in classes else next((one for one in classes if one.casefold() == name.casefold()), name)


class Endpoints:
    """One method for each address. Starlette calls those that are not ``async`` in threads."""

    def __init__(self, background: Background, warnings: list[str]) -> None:
        self.background, self.workspace, self.warnings = background, background.workspace, warnings
        self._saved: deque[str] = deque(maxlen=REMEMBERED)
        self._working: list[str] = []  # What is being exported or read just now.
        self._target: float = self.workspace.project.note("target") or TARGET

    def page(self, request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        text = html(
            __package__, "static/page.html.jinja", project=self.workspace.project.folder.absolute().name, nonce=nonce
        )
        headers = {"Content-Security-Policy": f"{POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"}
        return Response(text.encode(errors="replace"), headers=headers, media_type="text/html")

    def status(self, request: Request) -> Response:
        """Say what has changed. The page asks twice a second, and fetches the larger answers only after a change."""
        workspace, decisions = self.workspace, self.workspace.project.decisions()
        counts = {"read": len(workspace.album.keys), "waiting": len(workspace.waiting)}
        counts |= {"lost": workspace.lost(decisions), "warnings": len(self.warnings)}
        numbers = {"version": decisions.version, "revision": workspace.revision, "target": self._target}
        work = {"fitting": workspace.is_behind(decisions), "working": self._working[:1], "error": self.background.error}
        return _json({**numbers, **counts, **work, "saved": list(self._saved)})

    def all_warnings(self, request: Request) -> Response:
        return _json(self.warnings)

    def decisions(self, request: Request) -> Response:
        return _described(self.workspace.project.decisions())

    def photos(self, request: Request) -> Response:
        workspace = self.workspace
        revision, album, guesses, in_folder = workspace.revision, workspace.album, workspace.guesses, workspace.paths
        mistaken, cards = mistakes(guesses.predictor), []
        for key, file in album.files.items():
            photo = guesses.photos.get(key) or LabelledPhoto(file, key)
            made = card(photo, str(file), guesses.predictor) | mistaken.get(key, {})
            made |= {"taught": guesses.labels[key]} if key in guesses.labels else {}
            cards.append(made if file in in_folder else made | {"example": True})
        cards += [card(LabelledPhoto(file, "", error), str(file), None) for file, error in album.errors.items()]
        return _json({"revision": revision, "photos": cards})

    def queue(self, request: Request) -> Response:
        return _json(self.workspace.suggest(BATCH))

    def outlook(self, request: Request) -> Response:
        """Answer with the last audit and what is to be done next. The photos to check are listed only on request."""
        decisions, target = self.workspace.project.decisions(), self._target
        progress = progress_of(self.workspace, decisions, target)
        found = progress.found and progress.found._asdict() | {"guesses": audit.wrong_guesses(decisions)}
        asked = progress.asked if "asked" in request.query_params else ()
        counts = {"first": len(progress.asked), "size": AUDITED}
        return _json(progress._asdict() | counts | {"found": found, "asked": asked})

    def neighbours(self, request: Request) -> Response:
        """Answer with the labelled photos nearest to one photo, and the folder's photos that are most like it."""
        key, labels = request.path_params["key"], self.workspace.project.decisions().labels
        self._file(key)
        near, examples = self.workspace.map().nearest, [other for other, label in labels.items() if label]
        return _json({"nearest": near(key, examples, NEAREST), "similar": near(key, self.workspace.keys, SIMILAR)})

    def _file(self, key: str) -> Path:
        file = self.workspace.album.files.get(key)
        if file is None:
            raise HTTPException(404)
        return file

    def picture(self, request: Request) -> Response:
        """Send a photo as a thumbnail or at full size, as long as its file has the content that would be labelled."""
        key, tone_mapping = request.path_params["key"], self.workspace.tone_mapping
        try:
            data = read_photo(self._file(key))
            if photo_keys([self._file(key)], [hashlib.sha256(data).hexdigest()]) != [key]:
                raise HTTPException(404)
            kind = "jpeg"
            if "full" not in request.query_params:
                data = small_jpeg(data, tone_mapping, THUMBNAIL)
            elif not data.startswith(b"\xff\xd8\xff"):  # Browsers cannot show most other formats, or their tones.
                file = io.BytesIO()
                load_image(data, tone_mapping=tone_mapping).save(file, "PNG", compress_level=1)
                data, kind = file.getvalue(), "png"
        except UnreadableImage as error:
            raise HTTPException(404) from error
        return Response(data, headers={"Cache-Control": "private, max-age=86400"}, media_type=f"image/{kind}")

    async def act(self, request: Request) -> Response:
        action, asked = request.path_params["action"], await request.json()
        response = await run_in_threadpool(self._work if action in WORK else self._act, action, asked)
        if "id" in asked:
            self._saved.append(str(asked["id"])[:40])
        self.background.wake()
        return response

    def _act(self, action: str, asked: dict[str, Any]) -> Response:
        """Carry out what the person did. A decision is refused if they were looking at an earlier version."""
        workspace, seen = self.workspace, int(asked["version"])
        if action == "label":
            given, classes = dict(asked["labels"]), workspace.project.decisions().classes
            meant = {name: _class_for(name, classes) for name in set(given.values())}
            labels = {key: meant[name] for key, name in given.items()}
            require(bool(labels), "Select a photo first.")
            return _described(workspace.label(labels, seen))
        if action in CLASS_STEPS:
            names = list(map(steps.class_name, asked["names"]))
            return _described(workspace.project.record(lambda now: CLASS_STEPS[action](now, *names), seen))
        if action in ("undo", "redo"):
            return _described(workspace.project.record(lambda _: "undo" if action == "undo" else "redo", seen))
        if action == "audit":
            return _described(workspace.draw(AUDITED, seen))
        if action == "target":
            target = float(asked["target"])
            require_target(target)
            workspace.project.set_note("target", target)
            self._target = target
            return _json({})
        raise HTTPException(404)

    def _work(self, action: str, asked: dict[str, Any]) -> Response:
        """Export or read the folder again. Meanwhile the status says so, and the person can go on labelling."""
        workspace = self.workspace
        is_too_early = action == "export" and bool(workspace.waiting)
        require(not is_too_early, "An export covers all the photos. Wait until they are encoded.")
        self._working.append(WORK[action])
        try:
            if action == "export":
                return _json({"message": export(workspace, asked["kind"])[1]})
            workspace.scan()
            return _json({"message": f"Found {len(workspace.paths):,} files."})
        finally:
            self._working.remove(WORK[action])


def _refusal(request: Request, error: Exception) -> Response:
    """Give the page the message of a mistake that the person can mend. Any other such error is a malformed request."""
    if isinstance(error, InputError | OSError):
        return _json({"error": str(error)}, 409)
    return _json({"error": f"The request is malformed: {error!r}"}, 400)


def application(background: Background, warnings: list[str]) -> Starlette:
    """Return the application, with no guard around it. The page shows the ``warnings`` as that list grows."""
    ends = Endpoints(background, warnings)
    routes = [
        Route("/", ends.page),
        *(Route(f"/{name}", getattr(ends, name)) for name in ("status", "decisions", "photos", "queue", "outlook")),
        Route("/warnings", ends.all_warnings),
        Route("/neighbours/{key}", ends.neighbours),
        Route("/picture/{key}", ends.picture),
        Route("/act/{action}", ends.act, methods=["POST"]),
    ]
    app = Starlette(
        routes=routes, exception_handlers=dict.fromkeys((ValueError, TypeError, KeyError, OSError), _refusal)
    )
    app.router.redirect_slashes = False
    return app
