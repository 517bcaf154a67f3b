"""Policy servers on loopback, each in a thread of its own for as long as its `with` block lasts."""

import asyncio
import contextlib
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from anyio.from_thread import start_blocking_portal
from vla_eval.model_servers.serve import serve_async
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

HOST = "127.0.0.1"


@contextlib.contextmanager
def _running(main):
    with start_blocking_portal() as portal:
        task, port = portal.start_task(main)
        try:
            yield f"ws://{HOST}:{port}"
        finally:
            task.cancel()


def vla_eval_server(model):
    """That package's own server."""
    return _running(lambda task_status: serve_async(model, HOST, 0, task_status=task_status))


def openpi_server(codec, infer):
    """`infer(obs, connection)` is awaited for a map, or for text, which is how that protocol reports an error."""

    async def talk(connection):
        with contextlib.suppress(ConnectionClosed):
            await connection.send(codec.packb({"model": "mock"}))
            async for frame in connection:
                reply = await infer(codec.unpackb(frame), connection)
                await connection.send(reply if isinstance(reply, str | bytes) else codec.packb(reply))

    async def main(task_status):
        async with serve(talk, HOST, 0, compression=None, max_size=None, close_timeout=0) as server:
            task_status.started(server.sockets[0].getsockname()[1])
            await asyncio.Future()

    return _running(main)


@dataclass
class Response:
    """`body` is JSON data, bytes, or an iterator of bytes. A `status` of None hangs up."""

    body: object = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)

    def chunks(self):
        if isinstance(self.body, Iterator):
            return self.body
        return [self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()]


def reply(finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return Response({"choices": [choice], "usage": {"total_tokens": 7, "prompt_tokens": 6}})


def _as_response(line, key):
    if isinstance(line, int):
        return Response({"error": key}, line, {"Retry-After": "0.001"})
    if isinstance(line, dict):
        return reply("tool_calls" if line.get("tool_calls") else "stop", **line)
    return line


@contextlib.contextmanager
def chat_server(*script):
    """Gives its address and the requests so far. Each conversation gets the script's lines in turn.

    A line is a message, a Response, an HTTP status whose body repeats the key, or a function of the request for one.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            key = self.headers["Authorization"]
            requests.append(request | {"path": self.path, "key": key, "headers": dict(self.headers)})
            line = script[sum(message["role"] == "assistant" for message in request["messages"])]
            response = _as_response(line(request) if callable(line) else line, key)
            if response.status is None:
                return
            self.send_response(response.status)
            for header in response.headers.items():
                self.send_header(*header)
            with contextlib.suppress(ConnectionError):
                self.end_headers()
                self.wfile.writelines(response.chunks())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{HOST}:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def calls(tool, text=None, **arguments):
    call = {"id": f"call-{tool}", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": text, "tool_calls": [call]}
