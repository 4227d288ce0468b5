"""A stand-in for the internet: HTTPS sites under their real names, behind a user's own proxy."""

import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.outside import program

NAMES = (
    *("localhost", "*.example.test", "github.com", "api.github.com", "pypi.org"),
    *("files.pythonhosted.org", "registry.npmjs.org", "proxy.golang.org"),
)


@dataclass
class Request:
    host: str
    method: str
    path: str
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        """Every name leads to this same server, so nothing leaves the machine."""
        self.server.internet.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            inner = self.server.internet.tls.wrap_socket(self.connection.dup(), server_side=True)
            with inner:
                Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := self.rfile.readline().strip()):
            body += self.rfile.read(int(size, 16) + 2)[:-2]
            if not int(size, 16):
                break
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(headers["host"], self.command, self.path, headers, body)
        self.server.internet.requests.append(request)
        status, reply_headers, reply = self.server.internet.serve(request)
        self.send_response(status)
        for name, value in {**reply_headers, "Content-Length": len(reply)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply if self.command != "HEAD" else b"")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        pass  # A client that hangs up, or that does not trust the certificate.


class Internet:
    """`port` is the proxy, and speaks plain HTTP too. `tls_port` is the site itself."""

    def __init__(self, folder):
        self.requests, self.tunnels = [], []
        self.serve = lambda request: (200, {}, b"the page")
        self.authority = make_certificates(folder)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "site.pem", folder / "site.key")
        self._servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.port, self.tls_port = (server.server_port for server in self._servers)
        secure = self._servers[1]
        secure.socket = self.tls.wrap_socket(
            secure.socket, server_side=True, do_handshake_on_connect=False
        )
        for server in self._servers:
            server.internet = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def environ(self):
        """As a company would set up its people's machines."""
        proxy = f"http://127.0.0.1:{self.port}"
        trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
        trust += ("npm_config_cafile",)
        proxies = {"https_proxy": proxy, "http_proxy": proxy, "no_proxy": "localhost,127.0.0.1"}
        return proxies | dict.fromkeys(trust, str(self.authority))

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


def make_certificates(folder):
    def openssl(name, *arguments):
        command = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN=test {name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    openssl("authority", "-addext", "keyUsage=critical,keyCertSign")
    names = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in NAMES)])
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key"]
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
    openssl("site", *signed, *leaf)
    return folder / "authority.pem"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
