"""What the fakes of Azure's services share: HTTPS on loopback, and an `az` that hands out their token."""

import contextlib
import json
import os
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tunedock_infra.stack import certificates

TOKEN = "a-token-for-tests"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes


@dataclass
class Reply:
    status: int = 200
    body: object = b""
    """Bytes, or a value to send as JSON."""
    headers: dict = field(default_factory=dict)


def storage_error(status, code):
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return Reply(status, body, {"x-ms-error-code": code, "Content-Type": "application/xml"})


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


class Service:
    def __init__(self):
        self.origin = None
        self.requests = []
        self.interfere = lambda request: None
        """Sees each request first, and may answer in the service's place."""

    def answer(self, request):
        raise NotImplementedError

    def receive(self, request):
        self.requests.append((request.method, request.path, request.query))
        if "sig" not in request.query and request.headers["Authorization"] != f"Bearer {TOKEN}":
            return storage_error(401, "NoAuthenticationInformation")
        return self.interfere(request) or self.answer(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, length = urlsplit(self.path), int(self.headers["Content-Length"] or 0)
        request = Request(
            self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, self.rfile.read(length)
        )
        if len(request.body) < length:
            raise ConnectionAbortedError
        reply = self.server.service.receive(request)
        is_json = not isinstance(reply.body, bytes)
        body = json.dumps(reply.body).encode() if is_json else reply.body
        self.send_response(reply.status)
        usual = {
            "Content-Length": len(body),
            "Content-Type": "application/json" if is_json else "application/octet-stream",
        }
        for name, value in (usual | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = respond

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, monkeypatch, *services):
    """Starts the services, and sets the environment so that this process and its children trust them."""
    folder.mkdir(exist_ok=True)
    authority = certificates.new_authority()
    (folder / "authority.pem").write_text(authority.certificate)
    (folder / "server.pem").write_text("".join(certificates.new_server_certificate(authority, ["127.0.0.1"])))
    write_program(folder / "az", f"echo '{json.dumps({'accessToken': TOKEN, 'expires_on': int(time.time()) + 7200})}'")
    for name in [name for name in os.environ if name.startswith("ARM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "authority.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    with contextlib.ExitStack() as running:
        for service in services:
            server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.service, service.origin = service, f"https://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            running.callback(server.shutdown)
        # Calls to Azure's management API go to the last service, and never outside.
        monkeypatch.setenv("ARM_RESOURCE_MANAGER_ENDPOINT", services[-1].origin)
        yield
