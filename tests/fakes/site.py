"""A web site on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

STALL = object()


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.routes, self.asked, self.closing = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, path, body=b"", kind="text/html", status=200, **headers):
        """Returns its URL. A `body` that is a function gives the status and the JSON to send."""
        self.routes[path] = (status, {"Content-Type": kind, **headers}, body)
        return f"http://{self.host}{path}"

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = self.server.routes.get(urlsplit(self.path).path, (404, {}, b""))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if callable(body):
            status, answer = body(self.command, self.path, self.headers, sent)
            body = json.dumps(answer)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if body is STALL:
            self.server.closing.wait()
            return
        with suppress(ConnectionError):
            self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
