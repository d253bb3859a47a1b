"""Loopback servers for the proxy and the gateway to talk to."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import require_program


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.serve

    def serve(self):
        self.seen = Seen(self.command, self.requestline.split()[1], self.headers, self.read_body())
        self.server.seen.append(self.seen)
        self.server.answer(self)

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, body=b"hello", status=200, headers=()):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **dict(headers)}
        self.begin(status, {"Content-Length": len(body), **dict(headers)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def stream(self, chunks):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Tests hang up on purpose."""


@contextmanager
def http_server(answer=Handler.reply, host="127.0.0.2", certificate=None):
    """Yield a server that keeps each request in `seen` and calls `answer` with its handler."""
    with Server((host, 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.seen, server.answer, server.port = [], answer, server.server_address[1]
        server.address = f"{host}:{server.port}"
        server.url = f"{'https' if certificate else 'http'}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tunnel_to(server):
    """Answer as a company's proxy does, with every CONNECT leading to `server`."""

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def answer(handler):
        if handler.command != "CONNECT":
            return handler.reply(b"from the upstream proxy")
        handler.begin(200, {})
        handler.close_connection = True
        with socket.create_connection(server.server_address) as far:
            threading.Thread(target=copy, args=(handler.connection, far), daemon=True).start()
            return copy(far, handler.connection)

    return answer


def make_certificate(folder):
    """Return a self-signed certificate for 127.0.0.2 and data.example.test, with its key beside it."""
    path = folder / "server.pem"
    names = "subjectAltName=IP:127.0.0.2,DNS:data.example.test"
    options = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext {names}"
    command = [require_program("openssl"), *options.split(), "-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path


def server_event(data):
    return f"event: {data.get('type', 'message')}\ndata: {json.dumps(data)}\n\n".encode()
