"""The dashboard's web server. It only reads the folder."""

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from flask import Flask, Response, abort, request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from ...schemas.errors import WordqeError
from ...schemas.status import Status
from ...workers.dataset.store import Store
from ...workers.text.words import spans_of
from ..monitor.watcher import Watcher
from ..status import status
from . import browse
from .metrics import exposition
from .pages import chart_pages

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def serve(folder: str | os.PathLike[str], port: int, host: str, ready: Callable[[str], None] = print) -> None:
    """Serves the dashboard until interrupted. `ready` is given its address; port 0 takes any free port."""
    status(folder)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise WordqeError(f"can't listen on {host}, port {port}: {cause}; give another --port or --host") from None
    with listener:
        address, port = listener.getsockname()[:2]
        # A web site can point its own name at loopback, and so read what is served there to any name.
        names = (*LOOPBACK, address, host.lower()) if ipaddress.ip_address(address).is_loopback else None
        server = create_server(application(folder, names), sockets=[listener], threads=8)
        ready(f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/")
        server.run()


def application(folder: str | os.PathLike[str], hosts: Sequence[str] | None = LOOPBACK) -> Flask:
    """The WSGI application. It answers only requests for `hosts`, or for any if that is None."""
    app, pages, store = Flask(__name__, static_folder=None), chart_pages("dashboard"), Store(folder)
    pages.environment.globals["spans_of"] = spans_of
    watcher, lock = Watcher(store), threading.Lock()

    def view(template: str, now: Status | None, **values: Any) -> bytes:
        return pages.render(template, name=store.url.rpartition("/")[2], status=now, **values)

    @app.get("/")
    def overview() -> bytes:
        return view("overview.html", status(store.url))

    @app.get("/rows")
    def rows() -> bytes:
        now = status(store.url)
        with lock:
            manifest, _ = watcher.manifest(now.shards_done)
            if not manifest or not manifest.pairs:
                return view("problem.html", now, problem="There are no rows yet: the build has not read its input.")
            pair, show = request.args.get("pair", next(iter(manifest.pairs))), request.args.get("show", browse.KEPT)
            if pair not in manifest.pairs:
                abort(404, f"This dataset has no pair {pair}.")
            choices = browse.choices(manifest, pair)
        # The form keeps its reason and its page when the pair changes.
        last = max(1, -(-choices.setdefault(show, 0) // browse.PAGE_ROWS))
        page = min(max(request.args.get("page", 1, type=int), 1), last)
        found = browse.page_rows(store, manifest, pair, show, page)
        return view("rows.html", now, rows=found, pair=pair, show=show, choices=choices, page=page, pages=last)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(status(store.url)), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.before_request
    def refuse_foreign() -> Response | None:
        # Flask's TRUSTED_HOSTS can't hold an IPv6 address.
        if hosts is None or re.sub(r":\d+$", "", request.host).strip("[]").lower() in hosts:
            return None
        return Response("This dashboard answers only as localhost; see its --host.\n", 400, mimetype="text/plain")

    @app.errorhandler(404)
    @app.errorhandler(WordqeError)
    def problem(error: Exception) -> tuple[bytes, int]:
        text, code = (error.description, 404) if isinstance(error, HTTPException) else (str(error), 503)
        return view("problem.html", None, problem=text), code

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = f"{pages.policy}; frame-ancestors 'none'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    return app
