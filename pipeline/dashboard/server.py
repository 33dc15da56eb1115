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
from pydantic import ValidationError
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from ...schemas.errors import WordqeError
from ...schemas.status import Status
from ...workers.dataset.store import Store
from ..monitor.watcher import Watcher
from ..status import status
from . import browse
from .metrics import exposition
from .pages import chart_pages
from .profiles import LiveProfiler, Profile
from .query import Query
from .shard_files import Folder, ShardFile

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
    pages.environment.globals.update(most=browse.MOST_HITS, page_rows=browse.PAGE_ROWS)
    watcher, dataset, lock, profiler = Watcher(store), Folder(store), threading.Lock(), LiveProfiler()

    def view(template: str, now: Status | None, **values: Any) -> bytes:
        # Links are relative, so that they also hold behind a proxy.
        home = "../" * (request.path.count("/") - 1) or "./"
        name = store.url.rpartition("/")[2]
        return pages.render(template, name=name, status=now, home=home, here=request.endpoint, **values)

    def finished(now: Status, *kinds: str) -> list[ShardFile]:
        with lock:
            manifest, _ = watcher.manifest(now.shards_done)
            return [file for kind in kinds for file in dataset.files(manifest, kind)] if manifest else []

    @app.get("/")
    def overview() -> bytes:
        return view("overview.html", status(store.url))

    @app.get("/rows")
    def rows() -> bytes:
        now, query = status(store.url), Query.model_validate(request.args.to_dict())
        if query.pair and query.pair not in now.pairs:
            abort(404, f"This dataset has no pair {query.pair}.")
        if by_id := browse.is_id(query.q, now.pairs):
            query = Query(q=query.q)
            page = browse.by_id(files := finished(now, "data", "rejects"), query.q)
        else:
            number = max(request.args.get("page", 1, type=int), 1)
            page = browse.find(files := finished(now, query.kind), query, number)
        inputs = [*dict.fromkeys(file.shard.input for file in files if query.pair in ("", file.shard.pair))]
        return view("rows.html", now, query=query, page=page, by_id=by_id, inputs=inputs)

    @app.get("/report")
    def report() -> bytes:
        files = finished(now := status(store.url), "data")
        splits, counted = profiler.profiles(files)
        whole, manifest = sum(splits["pair"].values(), Profile()), dataset.manifest if files else None
        return view(
            "live_report.html", now, manifest=manifest, splits=splits, whole=whole, counted=counted, people=None
        )

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(status(store.url)), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.before_request
    def refuse_foreign() -> Response | None:
        # Flask's TRUSTED_HOSTS can't hold an IPv6 address.
        if hosts is None or re.sub(r":\d+$", "", request.host).strip("[]").lower() in hosts:
            return None
        return Response("This dashboard answers only as localhost; see its --host.\n", 400, mimetype="text/plain")

    @app.errorhandler(HTTPException)
    def refusal(error: HTTPException) -> Response:
        response = Response(view("problem.html", None, problem=error.description), error.code)
        response.headers.update(error.get_headers())
        return response

    @app.errorhandler(ValidationError)
    def bad_query(error: ValidationError) -> tuple[bytes, int]:
        first = error.errors()[0]
        return view("problem.html", None, problem=f"The address is wrong at {first['loc'][0]}: {first['msg']}."), 400

    @app.errorhandler(WordqeError)
    def problem(error: WordqeError) -> tuple[bytes, int]:
        return view("problem.html", None, problem=str(error)), 503

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = f"{pages.policy}; frame-ancestors 'none'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    return app
