import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Site(ThreadingHTTPServer):
    """A web server on loopback. `requests` has the path of each that it got."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.pages = {}
        self.requests = []

    def serve(self, path, body="", content_type="text/html", status=200, **headers):
        """Returns its URL. `body` may be a function that yields bytes."""
        headers = {name.replace("_", "-"): value for name, value in {"Content_Type": content_type, **headers}.items()}
        self.pages[path] = (status, headers, body.encode() if isinstance(body, str) else body)
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):  # the client has had enough
            for chunk in body() if callable(body) else [body]:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@pytest.fixture
def new_site():
    with contextlib.ExitStack() as stack:

        def start(tls=None):
            site = stack.enter_context(Site(tls))
            threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(site.shutdown)
            return site

        yield start


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def workspace(project):
    (project.path / "workspace").mkdir()
    return project.path / "workspace"
