"""The web application behind the page of ``hypmetric label``. It turns requests into calls of a ``Workspace``.

Photos are named by their keys alone, so no request can name a file. ``label_server`` decides who may ask.
"""

import hashlib
import io
import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hypmetric.errors import InputError, require
from hypmetric.experiments.pages.cards import NEAREST, card, mistakes
from hypmetric.experiments.pages.templates import html
from hypmetric.experiments.pages.thumbnails import small_jpeg
from hypmetric.files.decisions import NO_CLASS, Decisions, Step
from hypmetric.images.decoding import UnreadableImage, load_image, read_photo
from hypmetric.labelling import steps
from hypmetric.labelling.audit import AUDITED
from hypmetric.labelling.background import Background
from hypmetric.labelling.exports import export
from hypmetric.labelling.labelled import Labelled

BATCH = 12  # Photos in the queue at a time.
SIMILAR = 60  # Photos in the view of those that are like one.
THUMBNAIL = 400  # The long side in pixels. The panel shows the same picture as the card, but larger.
POLICY = "default-src 'none'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"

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
    names = {"classes": sorted(decisions.classes), "confirmed": list(decisions.confirmed)}
    return _json({"version": decisions.version, "last": decisions.last, "labels": decisions.labels, **names})


class Endpoints:
    """One method for each address. Starlette calls those that are not ``async`` in threads."""

    def __init__(self, background: Background) -> None:
        self.background, self.workspace = background, background.workspace

    def page(self, request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        text = html("labelling/page.html.jinja", project=self.workspace.project.folder.absolute().name, nonce=nonce)
        headers = {"Content-Security-Policy": f"{POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"}
        return Response(text.encode(errors="replace"), headers=headers, media_type="text/html")

    def status(self, request: Request) -> Response:
        """Say what has changed. The page asks twice a second, and fetches the larger answers only after a change."""
        workspace, decisions = self.workspace, self.workspace.project.decisions()
        counts = {"read": len(workspace.album.keys), "waiting": len(workspace.waiting)}
        numbers = {"version": decisions.version, "revision": workspace.revision}
        return _json({**numbers, **counts, "fitting": workspace.is_behind(decisions), "error": self.background.error})

    def decisions(self, request: Request) -> Response:
        return _described(self.workspace.project.decisions())

    def photos(self, request: Request) -> Response:
        workspace = self.workspace
        revision, album, guesses, in_folder = workspace.revision, workspace.album, workspace.guesses, workspace.paths
        mistaken, cards = mistakes(guesses.predictor), []
        for key, file in album.files.items():
            photo = guesses.photos.get(key) or Labelled(file, key)
            made = card(photo, str(file), guesses.predictor) | mistaken.get(key, {})
            cards.append(made if file in in_folder else made | {"example": True})
        cards += [card(Labelled(file, "", error), str(file), None) for file, error in album.errors.items()]
        return _json({"revision": revision, "photos": cards})

    def queue(self, request: Request) -> Response:
        return _json(self.workspace.suggest(BATCH))

    def outlook(self, request: Request) -> Response:
        """Answer with the audit, and with how many photos remain to be checked for the target."""
        workspace, decisions = self.workspace, self.workspace.project.decisions()
        found = workspace.audited(decisions)
        left = workspace.to_check(decisions, float(request.query_params["target"]), found)
        audit = {"drawn": workspace.drawn(decisions), "found": found and found._asdict(), "size": AUDITED}
        return _json({**audit, "ended": bool(decisions.audit) and not audit["drawn"], "toCheck": left})

    def neighbours(self, request: Request) -> Response:
        """Answer with the labelled photos nearest to one photo, and the folder's photos that are most like it."""
        key, labels = request.path_params["key"], self.workspace.project.decisions().labels
        self._file(key)
        near, examples = self.workspace.map().nearest, [other for other, label in labels.items() if label]
        return _json({"nearest": near(key, examples, NEAREST), "similar": near(key, self.workspace.keys, SIMILAR)})

    def _file(self, key: str) -> Path:
        if (file := self.workspace.album.files.get(key)) is None:
            raise HTTPException(404)
        return file

    def picture(self, request: Request) -> Response:
        """Send a photo as a thumbnail or at full size, as long as its file has the content that would be labelled."""
        key, toning = request.path_params["key"], self.workspace.encoder.encoder.spec.preprocessing.toning
        try:
            data = read_photo(self._file(key))
            if hashlib.sha256(data).hexdigest() != key:
                raise HTTPException(404)
            kind = "jpeg"
            if "full" not in request.query_params:
                data = small_jpeg(data, toning, THUMBNAIL)
            elif not data.startswith(b"\xff\xd8\xff"):  # Browsers cannot show most other formats, or their tones.
                load_image(data, toning=toning).save(file := io.BytesIO(), "PNG", compress_level=1)
                data, kind = file.getvalue(), "png"
        except UnreadableImage as error:
            raise HTTPException(404) from error
        return Response(data, headers={"Cache-Control": "private, max-age=86400"}, media_type=f"image/{kind}")

    async def act(self, request: Request) -> Response:
        response = await run_in_threadpool(self._act, request.path_params["action"], await request.json())
        self.background.wake()
        return response

    def _act(self, action: str, asked: dict[str, Any]) -> Response:
        """Carry out what the person did. A decision is refused if they were looking at an earlier version."""
        workspace, seen = self.workspace, int(asked["version"])
        if action == "label":
            pairs = dict(asked["labels"]).items()
            labels = {key: name if name in (None, NO_CLASS) else steps.class_name(name) for key, name in pairs}
            require(bool(labels), "Select a photo first.")
            return _described(workspace.label(labels, seen))
        if action in CLASS_STEPS:
            names = list(map(steps.class_name, asked["names"]))
            return _described(workspace.project.record(lambda now: CLASS_STEPS[action](now, *names), seen))
        if action == "undo":
            return _described(workspace.project.record(lambda _: None, seen))
        if action == "audit":
            return _described(workspace.draw(AUDITED, seen))
        if action == "scan":
            workspace.scan()
            return _json({"message": f"Found {len(workspace.paths):,} files."})
        if action == "export":
            require(not workspace.waiting, "An export covers all the photos. Wait until they are encoded.")
            return _json({"message": export(workspace, asked["kind"])[1]})
        raise HTTPException(404)


def _refusal(request: Request, error: Exception) -> Response:
    """Give the page the message of a mistake that the person can mend. Any other such error is a malformed request."""
    if isinstance(error, InputError | OSError):
        return _json({"error": str(error)}, 409)
    return _json({"error": f"The request is malformed: {error!r}"}, 400)


def application(background: Background) -> Starlette:
    """Return the application, with no guard around it."""
    ends = Endpoints(background)
    routes = [
        Route("/", ends.page),
        *(Route(f"/{name}", getattr(ends, name)) for name in ("status", "decisions", "photos", "queue", "outlook")),
        Route("/neighbours/{key}", ends.neighbours),
        Route("/picture/{key}", ends.picture),
        Route("/act/{action}", ends.act, methods=["POST"]),
    ]
    app = Starlette(
        routes=routes, exception_handlers=dict.fromkeys((ValueError, TypeError, KeyError, OSError), _refusal)
    )
    app.router.redirect_slashes = False
    return app
