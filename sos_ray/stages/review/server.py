"""The review page's HTTP interface, on loopback, for the one user who has its address."""

import logging
import secrets
import sys
import threading
from functools import lru_cache
from typing import Any

import msgspec
import waitress
from flask import Blueprint, Flask, Response, abort, request, send_from_directory
from PIL import Image
from werkzeug.exceptions import HTTPException

from sos_ray.errors import InputError
from sos_ray.formats import images, jsonio
from sos_ray.report import drawing, page
from sos_ray.stages.review import views
from sos_ray.stages.review.desk import Answers, Desk

_HOSTS = "127.0.0.1", "localhost"
_LARGEST_REQUEST = 2_000_000  # bytes
_LARGEST_SIDE = 4096  # of a picture that is kept in memory
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
}


def serve(desk: Desk, port: int) -> None:
    """Until an interrupt."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    token = secrets.token_urlsafe(24)
    try:
        server: Any = waitress.create_server(
            application(desk, token),
            host=_HOSTS[0],
            port=port,
            threads=12,  # a browser keeps six requests open, and there may be two
            max_request_body_size=_LARGEST_REQUEST,
        )
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({error.strerror}): leave out --port"
        ) from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    address = f"http://{_HOSTS[0]}:{server.effective_port}/{token}/"
    print(
        f"Open {address}\nEach verdict is saved at once. Ctrl-C ends.", file=sys.stderr, flush=True
    )
    server.run()


def application(desk: Desk, token: str) -> Flask:
    """The token is the first part of every path. A cookie would reach other ports' servers."""
    app = Flask(__name__, static_folder=None)

    @app.before_request
    def admit() -> None:
        # Any port will do, since a tunnel may have another. A foreign name is DNS rebinding.
        if request.host.partition(":")[0] not in _HOSTS:
            abort(403, "This page answers at 127.0.0.1 and localhost alone.")
        if request.origin not in (None, f"http://{request.host}"):
            abort(403, "Another site may not use this page.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the whole address that `sos-ray review` has printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        return Response(
            str(error), 400 if isinstance(error, InputError) else 503, mimetype="text/plain"
        )

    for routes in _page(desk), _reading(desk), _acting(desk):
        app.register_blueprint(routes, url_prefix=f"/{token}")
    return app


def _page(desk: Desk) -> Blueprint:
    routes, decoding = Blueprint("page", __name__), threading.Semaphore(2)

    @lru_cache(8)
    def decoded(name: str) -> Image.Image:
        head = desk.unjudged.labeled[name]
        with decoding:
            image = images.read_unchanged(desk.folder / name, desk.size_of(name), head.sha256)
            return images.fit(image, _LARGEST_SIDE) if max(image.size) > _LARGEST_SIDE else image

    @routes.get("/")
    @routes.get("/assets/<name>")
    def asset(name: str = "review.html") -> Response:
        return send_from_directory(page.ASSETS, name)

    @routes.get("/image")
    def image() -> Response:
        name = desk.require_labeled(request.args["name"])
        whole, (width, height) = decoded(name), desk.size_of(name)
        text = request.args.get("view", f"0,0,{width},{height}")
        x, y, across, down = jsonio.parse(f"[{text}]", tuple[int, int, int, int], "view")
        if not (0 <= x < x + across <= width and 0 <= y < y + down <= height):
            raise InputError(f"view {text} is not within the image")
        side = min(max(request.args.get("side", 0, int), 16), _LARGEST_SIDE)
        scale = whole.width / width, whole.height / height
        box = x * scale[0], y * scale[1], (x + across) * scale[0], (y + down) * scale[1]
        size = images.fitted((across, down), min(side, max(across, down)))
        part = whole.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2)
        cached = {"Cache-Control": "private, max-age=3600"}
        return Response(drawing.jpeg(part), mimetype="image/jpeg", headers=cached)

    return routes


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), mimetype="application/json")


def _reading(desk: Desk) -> Blueprint:
    routes = Blueprint("reading", __name__)

    def number(key: str) -> int:
        return min(max(request.args.get(key, 0, int), 0), 2**30)

    readers = {
        "overview": lambda: views.overview(desk),
        "figures": lambda: desk.knowledge().figures,
        "groups": lambda: views.groups(desk, number("round")),
        "questions": lambda: views.questions(desk),
        "picture": lambda: views.picture(desk, request.args["name"]),
        "candidates": lambda: views.candidates(
            desk, request.args["name"], number("x"), number("y")
        ),
        "pictures": lambda: views.pictures(
            desk, request.args.get("search", ""), number("page"), request.args.get("state", "")
        ),
    }

    @routes.get("/api/<what>")
    def read(what: str) -> Response:
        return _json(readers[what]() if what in readers else abort(404))

    return routes


def _acting(desk: Desk) -> Blueprint:
    routes = Blueprint("acting", __name__)

    def given(**kinds: Any) -> tuple[Any, ...]:
        return msgspec.structs.astuple(body(msgspec.defstruct("Body", list(kinds.items()))))

    def body(kind: Any) -> Any:
        return jsonio.parse(request.get_data(), kind, "the request")

    actions = {
        "verdicts": lambda: {"action": desk.answer(body(Answers))},
        "rename": lambda: {"action": desk.rename(*given(old=str, new=str))},
        "undo": lambda: desk.undo(*given(action=str)),
        "skip": lambda: desk.skip(*given(image=str, mask=int)),
        "find": lambda: desk.find(*given(find=str)),
        "merge": desk.merge,
    }

    @routes.post("/api/<what>")
    def act(what: str) -> Response:
        return _json(actions[what]() if what in actions else abort(404))

    return routes
