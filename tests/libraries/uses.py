"""An ordinary use of each library and program, what it should give, and the least that it must be granted.

A function's source becomes a tool, and a script for the control, so it imports all that it needs but for `PRELUDE`.
`at` has the servers' ports and sockets, and a grant can name those too.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PRELUDE = """
import os, subprocess, tempfile
from pathlib import Path
"""
SUBPROCESS = "subprocess = true"
WEB = "network = ['127.0.0.1:{web}']"
POSTGRES = "network = ['127.0.0.1:{postgres}']"
REDIS = "network = ['127.0.0.1:{redis}']"
BROWSER = ("memory = '2GB'", "processes = 256", "open_files = 1024")


class Use(NamedTuple):
    function: Callable
    gives: object
    grants: tuple[str, ...]
    settings: tuple[str, ...]  # other lines of its section
    needs_shared_memory: bool


USES = {}


def use(gives, *grants, settings=(), needs_shared_memory=False):
    def add(function):
        USES[function.__name__] = Use(function, gives, grants, settings, needs_shared_memory)
        return function

    return add


def sh(script):
    """What the script prints, when it is run in a new temporary folder."""
    done = subprocess.run(["sh", "-ec", script], cwd=tempfile.mkdtemp(), capture_output=True, text=True, timeout=50)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-1800:]}")
    return done.stdout.strip()


# Databases


@use(42, POSTGRES)
def psycopg_tcp(at):
    import psycopg

    with psycopg.connect(host="127.0.0.1", port=at["postgres"], user="postgres") as connection:
        return connection.execute("select 6 * 7").fetchone()[0]


@use(42, "sockets = ['{postgres_socket}']")
def psycopg_unix(at):
    import psycopg

    with psycopg.connect(host=os.path.dirname(at["postgres_socket"]), port=at["postgres"], user="postgres") as db:
        return db.execute("select 6 * 7").fetchone()[0]


@use(42, POSTGRES)
def asyncpg_tcp(at):
    import asyncio

    import asyncpg

    async def ask():
        connection = await asyncpg.connect(host="127.0.0.1", port=at["postgres"], user="postgres")
        answer = await connection.fetchval("select 6 * 7")
        await connection.close()
        return answer

    return asyncio.run(ask())


@use(42, "network = ['localhost:{postgres}']")
def sqlalchemy_by_name(at):
    import sqlalchemy

    with sqlalchemy.create_engine(f"postgresql+psycopg://postgres@localhost:{at['postgres']}").connect() as db:
        return db.scalar(sqlalchemy.text("select 6 * 7"))


@use("42", SUBPROCESS, POSTGRES)
def psql(at):
    return sh(f"psql -h 127.0.0.1 -p {at['postgres']} -U postgres -Atc 'select 6 * 7'")


@use("hello", REDIS)
def redis_tcp(at):
    import redis

    return redis.Redis("127.0.0.1", at["redis"]).echo("hello").decode()


@use("hello", "sockets = ['{redis_socket}']")
def redis_unix(at):
    import redis

    return redis.Redis(unix_socket_path=at["redis_socket"]).echo("hello").decode()


# Data


@use([1.0, 2.0])
def numpy_and_scipy(at):
    import numpy
    import scipy.linalg

    return scipy.linalg.solve(numpy.diag([2.0, 4.0]), [2.0, 8.0]).tolist()


@use({"a": 4, "b": 2})
def pandas_and_openpyxl(at):
    import pandas

    file = Path(tempfile.mkdtemp(), "table.xlsx")
    pandas.DataFrame({"key": ["a", "b", "a"], "n": [1, 2, 3]}).to_excel(file)
    return pandas.read_excel(file).groupby("key")["n"].sum().to_dict()


@use(4950)
def pyarrow_parquet(at):
    import pyarrow.compute
    import pyarrow.parquet

    file = Path(tempfile.mkdtemp(), "table.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"n": range(100)}), file)
    return pyarrow.compute.sum(pyarrow.parquet.read_table(file)["n"]).as_py()


@use(4950)
def polars_lazy(at):
    import polars

    file = Path(tempfile.mkdtemp(), "table.parquet")
    polars.DataFrame({"n": range(100)}).write_parquet(file)
    return polars.scan_parquet(file).select(polars.sum("n")).collect().item()


@use("hello")
def zeromq_threads(at):
    import zmq

    with zmq.Context() as context, context.socket(zmq.PAIR) as sender, context.socket(zmq.PAIR) as receiver:
        receiver.bind("inproc://pair")
        sender.connect("inproc://pair")
        sender.send_string("hello")
        return receiver.recv_string()


@use(4950)
def duckdb_file(at):
    import duckdb

    with duckdb.connect(Path(tempfile.mkdtemp(), "db")) as db:
        db.execute("create table numbers as select * from range(100)")
        return db.execute("select sum(range) from numbers").fetchone()[0]


@use("PNG")
def matplotlib_png(at):
    from matplotlib import pyplot

    file = Path(tempfile.mkdtemp(), "plot.png")
    pyplot.plot([1, 4, 9])
    pyplot.title("Squares")
    pyplot.savefig(file)
    return file.read_bytes()[1:4].decode()


@use([16, 8])
def pillow(at):
    from PIL import Image

    file = Path(tempfile.mkdtemp(), "picture.jpg")
    Image.new("RGB", (64, 32), "red").resize((16, 8)).save(file)
    return Image.open(file).size


@use(["two"])
def lxml_xpath(at):
    from lxml import html

    return html.fromstring("<ul><li>one<li>two</ul>").xpath("//li[2]/text()")


@use("hello")
def cryptography_fernet(at):
    from cryptography.fernet import Fernet

    cipher = Fernet(Fernet.generate_key())
    return cipher.decrypt(cipher.encrypt(b"hello")).decode()


@use([True, True, True])
def psutil_own_process(at):
    import psutil

    return [psutil.Process().memory_info().rss > 0, psutil.virtual_memory().total > 0, psutil.cpu_count() > 0]


# Machine learning


@use([0, 1])
def scikit_learn(at):
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(max_iter=5).fit([[n] for n in range(100)], [n // 50 for n in range(100)])
    return model.predict([[3], [97]]).tolist()


@use([[0, 1], True], SUBPROCESS, needs_shared_memory=True)
def joblib_processes(at):
    import joblib
    from sklearn.tree import DecisionTreeClassifier

    def fit(value):
        return int(DecisionTreeClassifier().fit([[0], [9]], [0, 1]).predict([[value]])[0]), os.getpid()

    classes, pids = zip(*joblib.Parallel(2)(joblib.delayed(fit)(value) for value in (1, 8)), strict=True)
    return [classes, os.getpid() not in pids]


@use([1, 2])
def joblib_threads(at):
    import joblib

    return joblib.Parallel(-1, prefer="threads")(joblib.delayed(abs)(n) for n in (-1, -2))


@use([0.0, 2.0])
def onnxruntime_session(at):
    import numpy
    import onnx.parser
    import onnxruntime

    text = '<ir_version: 8, opset_import: ["" : 17]> relu (float[2] x) => (float[2] y) { y = Relu(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": numpy.array([-1, 2], "float32")})[0].tolist()


# HTTP, cloud and RPC clients


@use("hello", WEB)
def requests_get(at):
    import requests

    return requests.get(f"http://127.0.0.1:{at['web']}/bucket/key", timeout=20).text


@use("hello", WEB)
def httpx_get(at):
    import httpx

    return httpx.get(f"http://127.0.0.1:{at['web']}/bucket/key").text


@use("hello", "network = ['localhost:{web}']")
def aiohttp_by_name(at):
    import asyncio

    import aiohttp

    async def get():
        async with aiohttp.request("GET", f"http://localhost:{at['web']}/bucket/key") as response:
            return await response.text()

    return asyncio.run(get())


@use("hello", WEB)
def boto3_s3(at):
    import boto3

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    client = session.client("s3", endpoint_url=f"http://127.0.0.1:{at['web']}")
    return client.get_object(Bucket="bucket", Key="key")["Body"].read().decode()


@use("HELLO", "network = ['127.0.0.1:{grpc}']")
def grpcio(at):
    import grpc

    with grpc.insecure_channel(f"127.0.0.1:{at['grpc']}") as channel:
        return channel.unary_unary("/text/upper")(b"hello", timeout=20).decode()


@use("HELLO", "network = ['localhost:{grpc}']", settings=("set_env.GRPC_DNS_RESOLVER = 'native'",))
def grpcio_by_name(at):
    import grpc

    with grpc.insecure_channel(f"localhost:{at['grpc']}") as channel:
        return channel.unary_unary("/text/upper")(b"hello", timeout=20).decode()


# Programs


@use("hello", SUBPROCESS, "network = ['localhost:{web}']")
def curl(at):
    return sh(f"curl --silent --show-error http://localhost:{at['web']}/bucket/key")


@use("first", SUBPROCESS)
def git(at):
    return sh("""
        git init -q one; echo text >one/file; git -C one add file
        git -C one -c user.name=test -c user.email=test@example.org commit -qm first
        git clone -q one two; git -C two gc -q; git -C two log --format=%s
    """)


@use("true hello", SUBPROCESS, WEB)
def node(at):
    return sh(f"""node -e '
        const sized = process.memoryUsage().rss > 0 && os.cpus().length > 0 && os.uptime() > 0;
        fetch("http://127.0.0.1:{at["web"]}/bucket/key").then(r => r.text()).then(text => console.log(sized, text))
    '""")


@use("42", SUBPROCESS)
def gcc_and_make(at):
    return sh("""
        printf '#include <stdio.h>\\nint main(void) { printf("%%d", 6 * 7); }' >answer.c
        make -s answer; ./answer
    """)


@use("32 true", SUBPROCESS)
def java(at):
    return sh("""
        echo 'class Main { public static void main(String[] arguments) throws Exception {
            var digest = java.security.MessageDigest.getInstance("SHA-256").digest();
            var file = java.nio.file.Files.createTempFile("made", null);
            System.out.println(digest.length + " " + java.nio.file.Files.exists(file));
        } }' >Main.java
        java Main.java
    """)


@use("package main", SUBPROCESS)
def gofmt(at):
    return sh("echo 'package   main' | gofmt")


@use(True, SUBPROCESS)
def fontconfig(at):
    return "DejaVu" in sh("fc-list")


@use("text", SUBPROCESS)
def tar_and_awk(at):
    return sh("mkdir a b; echo some text >a/f; tar czf t a; tar xzf t -C b; awk '{ print $2 }' b/a/f")


@use(True, SUBPROCESS, WEB, settings=BROWSER)
def chromium(at):
    return "<p>42</p>" in sh(f"""
        chromium --headless --no-sandbox --no-zygote --in-process-gpu --disable-dev-shm-usage \
            --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync --user-data-dir=profile \
            --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --dump-dom http://127.0.0.1:{at["web"]}/page
    """)


@use(["42", "PNG"], SUBPROCESS, WEB, settings=BROWSER)
def playwright_chromium(at):
    import shutil

    from playwright.sync_api import sync_playwright

    flags = ["--no-zygote", "--in-process-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(f"http://127.0.0.1:{at['web']}/page")
        return [page.inner_text("p"), page.screenshot()[1:4].decode()]
