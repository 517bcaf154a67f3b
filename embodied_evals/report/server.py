"""`view`: the page, with every episode, served to this machine alone.

No request names a file. The page asks for trials by number, and gets data made from the experiment.
"""

from __future__ import annotations

import contextlib
import html
import re
import threading
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from embodied_evals.errors import InputError
from embodied_evals.grading.recorded import open_episode
from embodied_evals.recording.experiment import JOURNAL, Experiment, folder_of
from embodied_evals.report.overview import Overview
from embodied_evals.report.page import as_json, episode_page, page

_HOST = "127.0.0.1"
_OWN_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer:
    """A running server. It stops on `close`, at the end of a `with` block, or with the program."""

    def __init__(self, paths: Sequence[Path], port: int, show_heldout: bool, options: dict[str, Any]) -> None:
        self._open = lambda: Overview(paths, show_heldout, **options)
        self._journals = [path / JOURNAL for path in paths]
        self._lock, self._overviews = threading.Lock(), dict[int, Overview]()
        is_episode = len(paths) == 1 and paths[0].is_file()
        self._page = (episode_page(open_episode(paths[0])) if is_episode else page({})).encode()
        if not is_episode:
            version = self._latest()
            threading.Thread(target=self._warm_up, args=(self._overviews[version],), daemon=True).start()
        try:
            self._server = _Server((_HOST, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: {error}. Choose another --port.") from None
        self._server.viewer = self
        self.url = f"http://{_HOST}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<a href="{html.escape(self.url)}" target="_blank">{html.escape(self.url)}</a>'

    def answer(self, path: str) -> bytes:
        """Raises a LookupError for anything that is not the page or its data."""
        if path == "/":
            return self._page
        if path == "/overview":
            version = self._latest()
            return as_json(self._overviews[version].data | {"version": version})
        asked = re.fullmatch(r"/(\d{1,20})/(?:damaged|(episode|baseline)/(\d{1,9}))", path)
        if not asked:
            raise LookupError(path)
        overview = self._overviews[int(asked[1])]
        if not asked[2]:
            return as_json(overview.damaged())
        with self._lock:
            try:
                return as_json(overview.playback(int(asked[3]), asked[2] == "baseline"))
            except InputError as error:
                return as_json({"error": overview.explain(error, asked[2] == "baseline")})

    def _warm_up(self, overview: Overview) -> None:
        """A scene with large meshes takes seconds to compile, so that is done before anyone asks."""
        for row in {verdict.key[0]: row for row, verdict in enumerate(overview.rows) if verdict.state_hash}.values():
            with self._lock, contextlib.suppress(InputError):
                overview.playback(row)

    def _latest(self) -> int:
        """A run may be adding trials. That renumbers them, so each open page keeps to the version that it loaded."""
        with self._lock:
            version = sum(file.stat().st_size for file in self._journals if file.exists())
            if version not in self._overviews:
                overview = self._open()
                _ = overview.data
                self._overviews = dict([*self._overviews.items(), (version, overview)][-3:])
            return version


def view(*experiments: str | Path | Experiment, port: int = 0, show_heldout: bool = False, **options: Any) -> Viewer:
    """Serve an experiment, a baseline and a candidate, or one episode file, on loopback. Port 0 takes a free one.

    `options` are `margin`, `sequential` and `measure`, as for `compare`.
    """
    return Viewer(list(map(folder_of, experiments)), port, show_heldout, options)


class _Server(ThreadingHTTPServer):
    viewer: Viewer


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if not self._is_own(path):
            self.send_error(HTTPStatus.FORBIDDEN, explain="This server answers only its own page, on this machine.")
            return
        try:
            body = self.server.viewer.answer(path)
        except LookupError:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        except InputError as error:
            body = as_json({"error": str(error)})
        self.send_response(HTTPStatus.OK)
        kind = "text/html; charset=utf-8" if path == "/" else "application/json"
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def _is_own(self, path: str) -> bool:
        """The name guards against DNS rebinding; the port may be a tunnel's. A link from elsewhere opens the page."""
        host, header = self.headers.get("Host", ""), self.headers.get
        is_link = (path, header("Sec-Fetch-Mode"), header("Sec-Fetch-Dest")) == ("/", "navigate", "document")
        is_own_site = header("Sec-Fetch-Site", "none") in ("none", "same-origin") or is_link
        return bool(_OWN_NAME.fullmatch(host)) and header("Origin") in (None, f"http://{host}") and is_own_site

    def log_message(self, format: str, *args: Any) -> None:
        pass
