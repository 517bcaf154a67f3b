"""A page and its data, served to this machine alone."""

from __future__ import annotations

import contextlib
import html
import json
import re
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol, Self
from urllib.parse import urlsplit

from embodied_evals.errors import InputError
from embodied_evals.report.page import as_json

_LARGEST_POST = 100_000
_HOST = "127.0.0.1"
_OWN_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Site(Protocol):
    page: str

    def answer(self, path: str, posted: Any) -> Any:
        """JSON data. `posted` is None for a GET. Raises a LookupError for what the site does not have."""


class Viewer:
    """A running server. It stops on `close`, at the end of a `with` block, or with the program."""

    def __init__(self, site: Site, port: int) -> None:
        try:
            self._server = _Server((_HOST, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: {error}. Choose another --port.") from None
        self._server.site = site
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


class _Server(ThreadingHTTPServer):
    site: Site


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        self._reply(None)

    def do_POST(self) -> None:
        size, posted = self.headers.get("Content-Length", ""), None
        if self.headers.get("Content-Type") == "application/json" and size.isdecimal() and int(size) <= _LARGEST_POST:
            with contextlib.suppress(ValueError, RecursionError):
                posted = json.loads(self.rfile.read(int(size)))
        if isinstance(posted, dict):
            self._reply(posted)
        else:
            self.send_error(HTTPStatus.BAD_REQUEST)

    def _reply(self, posted: Any) -> None:
        path, site = urlsplit(self.path).path, self.server.site
        if not self._is_own(path):
            self.send_error(HTTPStatus.FORBIDDEN, explain="This server answers only its own page, on this machine.")
            return
        try:
            body = site.page.encode() if path == "/" else as_json(site.answer(path, posted))
        except LookupError:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        except (InputError, OSError) as error:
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
