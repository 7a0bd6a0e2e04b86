"""Serves the live view on loopback, to those who have its token."""

import asyncio
import errno
import hmac
import os
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sim_core.errors import InputError, SimsweepError
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, checksum
from sim_core.viewing.pages import Findings, QuickParts
from sim_core.viewing.transcripts import Query

HOST = "127.0.0.1"

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page carries the rest.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(folder: Folder, port: int | None, announce: Callable[[str], None]) -> None:
    """Serve until interrupted, and `announce` the address once it works. Raises `InputError`."""
    _require_begun(folder)
    quick, token = QuickParts(folder), secrets.token_urlsafe(24)
    with _listener(port) as listener:
        port = listener.getsockname()[1]
        app = web.Application(middlewares=[_guard(token, port)])
        _add_routes(app, quick, Findings(folder))
        # In the address and not in a cookie, which a browser would also send to other ports.
        url = f"http://{HOST}:{port}/?token={token}"
        web.run_app(
            app, sock=listener, print=lambda _: announce(url), access_log=None, shutdown_timeout=0.1
        )


def _require_begun(folder: Folder) -> None:
    try:
        is_empty = folder.names("") in ([], ["store"]) and "experiment" not in folder.names("store")
    except OSError:  # Opening the folder says what is wrong with it.
        return
    if is_empty:
        raise InputError(
            f"No sweep has begun in {folder.root}. Give the --out of a `simsweep run`. If that "
            "is only starting, try again in a few seconds."
        )


def _listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        why = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        if error.errno and error.errno != errno.EADDRINUSE:
            why += f" ({os.strerror(error.errno)})"
        raise InputError(
            f"Port {port} {why}. Give another --port, or leave it out to get a free one."
        ) from None


def _guard(token: str, port: int | None) -> Middleware:
    """Return what refuses other sites, also under a name that they have pointed at this machine."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, given = request.headers.get("Host"), request.query.get("token", "")
        if host not in hosts:
            raise web.HTTPForbidden(text=f"This view answers only at {HOST}:{port}.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="This view answers only its own page.")
        if not (given.isascii() and hmac.compare_digest(given, token)):
            raise web.HTTPForbidden(
                text="Open the whole address that `simsweep view` printed, with its token."
            )
        return await handler(request)

    return guard


def _add_routes(app: web.Application, quick: QuickParts, findings: Findings) -> None:
    quick_thread, findings_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def add(
        path: str, kind: str, thread: ThreadPoolExecutor, make: Callable[[web.Request], bytes]
    ) -> None:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = await asyncio.get_running_loop().run_in_executor(thread, make, request)
            except (SimsweepError, msgspec.ValidationError) as error:
                raise web.HTTPBadRequest(text=str(error)) from None
            except (Damaged, OSError) as error:  # As when a sweep replaces a file just then.
                raise web.HTTPServiceUnavailable(text=f"A file cannot be read: {error}") from None
            headers = {"ETag": f'"{checksum(body)}"'}
            if request.headers.get("If-None-Match") == headers["ETag"]:
                return web.Response(status=304, headers=headers)
            return web.Response(body=body, content_type=kind, charset="utf-8", headers=headers)

        app.router.add_get(path, handle)

    def transcripts(request: web.Request) -> bytes:
        return quick.transcripts(msgspec.convert(dict(request.query), Query, strict=False))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    add("/", "text/html", quick_thread, lambda _: quick.frame())
    add("/progress", "text/html", quick_thread, lambda _: quick.progress())
    add("/transcripts", "application/json", quick_thread, transcripts)
    add("/findings", "text/html", findings_thread, lambda _: findings.markup())
    app.on_response_prepare.append(add_headers)
