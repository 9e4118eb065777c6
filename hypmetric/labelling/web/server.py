"""Serving the labelling page to one person on this machine, and to no other user, host or web site."""

import errno
import secrets
import socket
from contextlib import AbstractContextManager

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hypmetric.errors import InputError, require
from hypmetric.files.project import Project
from hypmetric.files.storage import locked

LOOPBACK = "127.0.0.1"
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Passes on only requests whose path starts with the token, and that come from this server's own page.

    Attributes:
        token: The secret in the page's address.
        ticket: A secret that leads to that address once. The browser is started with it, since other users of the
            machine can read a process's arguments.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.token = app, secrets.token_urlsafe(24)
        self.ticket: str | None = secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers, (given, slash, rest) = Headers(scope=scope), scope["path"][1:].partition("/")
        host = headers.get("host", "")
        # Another host's name can be made to resolve to this machine. Any port will do, since SSH may forward it.
        is_own = host.partition(":")[0] in (LOOPBACK, "localhost") and headers.get("origin") in (None, f"http://{host}")
        has_token, has_ticket = (
            is_own and secret is not None and secrets.compare_digest(given.encode(errors="replace"), secret.encode())
            for secret in (self.token, self.ticket)
        )
        if has_token and slash:
            await self.app({**scope, "path": f"/{rest}"}, receive, with_headers)
        elif has_token or has_ticket:
            self.ticket = None if has_ticket else self.ticket
            await RedirectResponse(f"/{self.token}/")(scope, receive, with_headers)
        else:
            refusal = PlainTextResponse("Open the address that `hypmetric label` printed when it started.", 403)
            await refusal(scope, receive, with_headers)


def listening(port: int) -> socket.socket:
    """Return a socket that listens on the loopback address. Port 0 stands for any free one."""
    require(0 <= port < 2**16, f"--port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise InputError(f"Port {port} {why}. Give --port another, or leave it out to get a free one.") from error


def only_server(project: Project) -> AbstractContextManager[None]:
    """Return the project's lock, which refuses a second server."""
    remedy = "Use the address that it printed, or stop it first."
    refusal = f"Another `hypmetric label` is serving {project.folder}. {remedy}"
    return locked(project.folder / ".server.lock", 0, refusal)


def server(guard: Guard) -> uvicorn.Server:
    """Return a server to ``run([socket])``. It logs no addresses, since they hold the token."""
    return uvicorn.Server(
        uvicorn.Config(guard, lifespan="off", ws="none", proxy_headers=False, log_config=None, access_log=False)
    )
