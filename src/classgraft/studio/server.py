"""The web server. It listens on loopback, and answers only its own page."""

import json
import mimetypes
import socket
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from classgraft.errors import ClassgraftError, InputError
from classgraft.report.samples import thumbnail
from classgraft.studio.actions import Studio

HOST = "127.0.0.1"
USUAL_PORT = 8765
SMALL, LARGE = 320, 900
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def listen(port: int | None) -> socket.socket:
    """Take `port`. Without one, take the usual port or, if that is busy, any that is free."""
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        raise InputError(f"Port {port} is in use or not allowed. Choose another.") from error


def address(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/"


def server(studio: Studio, listener: socket.socket) -> uvicorn.Server:
    """Return a server to start with `.run([listener])`."""
    app = application(studio, listener.getsockname()[1])
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))


def application(studio: Studio, port: int) -> Starlette:
    # Windows' registry may give these other types, and a browser then refuses them.
    for suffix, kind in {".js": "text/javascript", ".css": "text/css"}.items():
        mimetypes.add_type(kind, suffix)
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    async def guard(request: Request, onward: RequestResponseEndpoint) -> Response:
        # Any site can make a browser call a loopback port, or point its own name at one.
        host = request.headers.get("host")
        own = f"http://{host}"
        if host not in hosts or request.headers.get("origin", own) != own:
            return PlainTextResponse(f"Open the studio at http://{HOST}:{port}/", 403)
        response = await onward(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")
        return response

    async def act(request: Request) -> Response:
        # Another site's form cannot send this type.
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            return _json({"error": "Send the request as application/json."}, 415)
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            return _json({"error": "The request is not JSON."}, 400)
        try:
            return _json(
                await run_in_threadpool(studio.answer, request.path_params["action"], body)
            )
        except ClassgraftError as error:
            return _json({"error": str(error)}, 400)

    async def progress(request: Request) -> Response:
        return _json(studio.status())

    async def failures(request: Request) -> Response:
        return _json(studio.collection.failures)

    async def text(request: Request) -> Response:
        item = studio.collection.find(request.path_params["key"])
        return _json(item.value) if item and isinstance(item.value, str) else _json(None, 404)

    def picture(request: Request) -> Response:
        """A fresh JPEG, asked for by content. No path comes in, and no file goes out as it is."""
        item = studio.collection.find(request.path_params["key"])
        if item is None or not isinstance(item.value, Path):
            return PlainTextResponse("The folder has no such image.", 404)
        try:
            jpeg = thumbnail(item, LARGE if "large" in request.query_params else SMALL)
        except InputError as error:
            return _json({"error": str(error)}, 404)
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    return Starlette(
        routes=[
            Route("/api/progress", progress),
            Route("/api/failures", failures),
            Route("/texts/{key}", text),
            Route("/api/{action}", act, methods=["POST"]),
            Route("/pictures/{key}", picture),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
    )


def _json(value: Any, status: int = 200) -> Response:
    """Escaped to ASCII, which can carry a file name that is not valid Unicode."""
    return Response(json.dumps(value), status, media_type="application/json")
