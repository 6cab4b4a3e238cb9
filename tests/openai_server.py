"""A loopback server that speaks the OpenAI API, with answers that each test scripts."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch


def completion(text, finish_reason="stop", **fields):
    return 200, {"choices": [{"index": 0, "text": text, "finish_reason": finish_reason, **fields}]}


def chat(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def error(status, message="It went wrong"):
    return status, {"error": {"message": message}}


def last_turn(body):
    return body["messages"][-1]["content"]


@contextmanager
def serve(answer):
    """`answer(route, body)` gives a status, JSON and any headers, or None to hang up.

    The server has its `url`, and the `requests` and API `keys` that it has seen.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            route = self.path.removeprefix("/v1")
            server.requests.append((route, body))
            server.keys.add(self.headers["Authorization"].removeprefix("Bearer "))
            if (reply := answer(route, body)) is None:
                return
            payload = json.dumps(reply[1]).encode()
            with suppress(ConnectionError):
                self.send_response(reply[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(payload)))
                for header in reply[2:]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(payload)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    server = Server(("127.0.0.1", 0), Handler)
    server.url, server.requests, server.keys = (
        f"http://127.0.0.1:{server.server_port}/v1",
        [],
        set(),
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        with patch("selfknow.engines.client.FIRST_PAUSE", 0.001):
            yield server
    finally:
        server.shutdown()
        server.server_close()
