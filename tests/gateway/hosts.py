"""Servers on loopback that stand for an API and for a company's proxy. Each keeps what it was sent."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import json
import re
import socket
import socketserver
import ssl
import threading
from typing import NamedTuple
from urllib.parse import quote, unquote

MB = 2**20


class Seen(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes  # its first megabyte
    size: int
    client_port: int


class Api(http.server.BaseHTTPRequestHandler):
    """The last segment of the path chooses the reply. By default it echoes the request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def answer(self):
        body, self.size = b"", 0
        if self.path.endswith("?early"):
            self.reply(b"", 202)
        for piece in () if self.path.endswith("?unread") else self.pieces():
            body, self.size = (body + piece)[:MB] if len(body) < MB else body, self.size + len(piece)
        self.server.seen.append(Seen(self.command, self.path, self.headers, body, self.size, self.client_address[1]))
        path, _, self.query = self.path.partition("?")
        self.credentials = self.headers.get("Authorization", "")
        if self.query != "early":
            getattr(self, f"give_{path.rpartition('/')[2]}", self.give_echo)()

    def pieces(self):
        if "Transfer-Encoding" in self.headers:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, MB))):
            left -= len(piece)
            yield piece

    def reply(self, body, status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def give_echo(self):
        echo = {"authorization": self.credentials, "target": self.path, "size": self.size}
        self.reply(json.dumps(echo).encode(), reason=f"OK {self.credentials}", X_Echo=self.credentials)

    def give_refs(self):
        """As git's dumb protocol does, and only to a client that has signed in."""
        if self.credentials:
            return self.reply(b"a" * 40 + b"\trefs/heads/main\n")
        return self.reply(b"", 401, WWW_Authenticate='Basic realm="git"')

    def give_HEAD(self):
        self.reply(b"ref: refs/heads/main\n")

    def give_redirect(self):
        self.reply(b"", 307, Location=unquote(self.query))

    def give_forbidden(self):
        self.reply(b"", 403)

    def give_gzip(self):
        self.reply(gzip.compress(self.credentials.encode() + bytes(int(self.query or 0))), Content_Encoding="gzip")

    def give_members(self):
        """The query says how many bytes are missing from the end."""
        whole = gzip.compress(self.credentials[:20].encode()) + gzip.compress(self.credentials[20:].encode())
        self.reply(whole[: len(whole) - int(self.query)], Content_Encoding="gzip")

    def give_spellings(self):
        escaped = quote(self.credentials, safe="")
        in_lower_case = re.sub("%..", lambda match: match[0].lower(), escaped)
        spellings = [quote(self.credentials), in_lower_case, quote(escaped), self.credentials.replace("/", "\\/")]
        self.reply("\n".join(spellings).encode())

    def give_brotli(self):
        self.reply(self.credentials.encode()[::-1], Content_Encoding="br")

    def give_labelled(self):
        self.reply(self.credentials.encode(), Content_Encoding=unquote(self.query))

    def give_garbage(self):
        self.wfile.write(f"HTTP/1.1 200 OK\r\n{self.credentials} !\r\n\r\n".encode())

    def give_short(self):
        self.reply(b"5\r\nfirst\r\n", Content_Length=None, Transfer_Encoding="chunked")
        self.close_connection = True

    def give_goodbye(self):
        self.give_echo()
        self.close_connection = True

    def give_large(self):
        self.reply(b"", Content_Length=int(self.query) * MB)
        for _ in range(int(self.query)):
            self.wfile.write(self.server.filling)

    def give_events(self):
        """The second event, which comes a byte at a time, waits until the client has asked for `release`."""
        self.reply(b"d\r\ndata: first\n\n\r\n", Content_Length=None, Transfer_Encoding="chunked")
        self.server.released.acquire(timeout=60)
        for byte in f"data: {self.credentials}\n\n".encode():
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.wfile.write(b"0\r\n\r\n")

    def give_release(self):
        self.server.released.release()
        self.reply(b"")

    def give_nothing(self):
        self.rfile.read(1)
        self.server.abandoned.set()
        self.close_connection = True

    def give_switch(self):
        self.reply(b"", 101, Content_Length=None, Upgrade=self.query, Connection="Upgrade")
        self.close_connection = True

    def give_socket(self):
        """A WebSocket that sends the credentials, and then echoes one short message."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec_WebSocket_Accept": accept}
        self.reply(
            b"\x81%c%s" % (len(self.credentials), self.credentials.encode()), 101, Content_Length=None, **headers
        )
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        message = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(b"\x81%c%s" % (length, message))
        self.rfile.read(1)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Proxy(socketserver.StreamRequestHandler):
    """Every name leads to loopback, and only to the ports in `server.ports`."""

    rbufsize = 0

    def handle(self):
        host, _, port = self.rfile.readline().split()[1].decode().rpartition(":")
        headers = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.seen.append(f"{host}:{port}")
        if base64.b64encode(self.server.credentials.encode()) not in headers:
            self.wfile.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        elif host.startswith("greeter."):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n220 hello\r\n")
        elif int(port) not in self.server.ports:
            self.wfile.write(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
        else:
            with socket.create_connection(("127.0.0.1", self.server.ports[int(port)])) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(self.request, upstream), daemon=True).start()
                copy(upstream, self.request)


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(MB):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up on purpose here."""


def serve(cleanup, handler=Api, certificate=None, **tls):
    server = cleanup.enter_context(Server(("127.0.0.1", 0), handler))
    server.port, server.seen, server.filling = server.server_address[1], [], bytes(MB)
    server.released, server.abandoned = threading.Semaphore(0), threading.Event()
    server.url = f"{'https' if certificate else 'http'}://localhost:{server.port}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        for name, value in tls.items():
            setattr(context, name, value)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    cleanup.callback(server.shutdown)
    return server
