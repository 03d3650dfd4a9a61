"""The servers that the libraries talk to, each on a loopback port of its own."""

import contextlib
import glob
import http.server
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading

from machines import NOBODY
from support import eventually

PAGES = {"/bucket/key": b"hello", "/page": b"<body><script>document.write(`<p>${6 * 7}</` + 'p>')</script>"}
GRPC_SERVER = """
import concurrent.futures, sys, grpc
methods = {"upper": grpc.unary_unary_rpc_method_handler(lambda request, context: request.upper())}
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("text", methods)])
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
server.wait_for_termination()
"""


class Pages(http.server.BaseHTTPRequestHandler):
    """Also stands for S3, whose GetObject is a plain GET."""

    def do_GET(self):
        body = PAGES.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running(python):
    """Gives their ports and sockets. `python` has grpcio."""
    with contextlib.ExitStack() as cleanup:
        folder = os.path.realpath(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="servers-")))
        web = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pages))
        threading.Thread(target=web.serve_forever, daemon=True).start()
        cleanup.callback(web.shutdown)

        postgres = start_postgres(cleanup, folder)
        redis, redis_socket = _free_port(), f"{folder}/redis.sock"
        options = ["--bind", "127.0.0.1", "--port", redis, "--unixsocket", redis_socket, "--save", "", "--dir", folder]
        _start(cleanup, ["redis-server", *options], redis)
        grpc = _free_port()
        _start(cleanup, [python, "-c", GRPC_SERVER, grpc], grpc)
        yield {
            "web": web.server_port,
            "postgres": postgres,
            "postgres_socket": f"{folder}/.s.PGSQL.{postgres}",
            "redis": redis,
            "redis_socket": redis_socket,
            "grpc": grpc,
        }


def start_postgres(cleanup, folder):
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]  # Debian's isn't on the PATH
    programs = os.path.dirname(max(found))
    user = os.geteuid() or NOBODY  # it won't run as root
    os.chown(folder, user, -1)
    os.chmod(folder, 0o755)
    data, port = f"{folder}/data", _free_port()
    initdb = [f"{programs}/initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-A", "trust", "-U", "postgres", data]
    subprocess.run(initdb, user=user, cwd=folder, check=True)
    _start(cleanup, [f"{programs}/postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", folder], port, user=user)
    eventually(lambda: subprocess.call([f"{programs}/pg_isready", "-q", "-h", folder, "-p", str(port)]) == 0)
    return port


def _start(cleanup, command, port, **options):
    server = cleanup.enter_context(subprocess.Popen(list(map(str, command)), cwd="/", **options))
    cleanup.callback(server.send_signal, signal.SIGINT)
    eventually(lambda: _is_listening(port))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
