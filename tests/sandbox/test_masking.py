"""A granted value stays out of errors and logs however it is spelled, and other text stays as it is."""

import base64
import html
import json
import random
import re
import string
from urllib.parse import quote, quote_plus

import pytest

from hermes_runner.results.masked_errors import with_error_masked
from hermes_runner.results.outcome import from_handler
from hermes_sandbox.masking import mask
from hermes_sandbox.parent.transcript import Transcript

ALPHABET = string.ascii_letters + string.digits + "+/=&<>\"'\\ %?#é€😀"
ESCAPES = {
    "plain": str,
    "percent": lambda text: quote(text, safe=""),
    "percent_but_slashes": quote,
    "lower_percent": lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text, safe="")),
    "plus": quote_plus,
    "json": lambda text: json.dumps(text)[1:-1],
    "php_json": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "go_json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("&", "\\u0026"),
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "html": html.escape,
    "xml": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "regex": re.escape,
    "hex": lambda text: text.encode().hex(),
    "upper_hex": lambda text: text.encode().hex().upper(),
}
OUTER = ("percent", "json", "repr", "html")


def values(count, shortest=4):
    rng = random.Random(22)
    for _ in range(count):
        yield "k" + "".join(rng.choices(ALPHABET, k=rng.randint(shortest, 40) - 2)) + "z"


@pytest.mark.parametrize("name", ESCAPES)
def test_value_is_masked_in_any_spelling_and_inside_another(name):
    for value in values(60):
        spelled = ESCAPES[name](value)
        for text in (spelled, *(ESCAPES[outer](spelled) for outer in OUTER)):
            assert mask(f"sent ({text}) in vain", [value]) == "sent (***) in vain", (value, text)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_value_is_masked_in_base64_at_any_alignment(encode, user):
    for value in values(60):
        digits = encode(f"{user}{value}".encode()).decode()
        for text in (digits, quote(digits, safe="")):
            before, after = mask(f"Basic {text}.", [value]).split("***")
            assert len(before) <= len("Basic ") + len(user) * 4 // 3 + 3 and len(after) <= len("%2B%3D%3D.")


@pytest.mark.parametrize(
    "spell",
    [
        str.lower,
        str.upper,
        lambda text: text.encode().hex(":").upper(),
        lambda text: text.encode().hex(" "),
        lambda text: base64.b32encode(text.encode()).decode(),
        lambda text: repr(text.encode("utf-16-le"))[2:-1],
        lambda text: repr(text.encode("utf-16-be"))[2:-1],
        lambda text: base64.b64encode(text.encode("utf-16-le")).decode(),
    ],
)
def test_long_value_is_masked_in_rarer_spellings(spell):
    rng = random.Random(22)
    for _ in range(60):
        value = "".join(rng.choices(string.ascii_letters + string.digits + "-_", k=rng.randint(12, 40)))
        assert re.fullmatch(
            r"sent \((\\x00)?\*\*\*(\\x00|A?=*)\) in vain", mask(f"sent ({spell(value)}) in vain", [value])
        )


@pytest.mark.parametrize("name", ["percent", "plus", "json"])
def test_value_is_masked_in_base64_after_it_was_escaped(name):
    for value in values(60, shortest=12):
        before, after = mask(base64.b64encode(f"id:{ESCAPES[name](value)}".encode()).decode(), [value]).split("***")
        assert before == "aWQ6" and len(after) <= 3


def test_value_that_was_cut_is_masked():
    rest = "-" * 100
    for value in values(40, shortest=12):
        for size in range(4, len(value)):
            assert mask(rest + value[:size], [value]) == rest + "***"
            assert mask(value[-size:] + rest, [value]) == "***" + rest
            assert mask(f"({value[:size]}...{value[-size:]})", [value]) == "(***...***)"
        assert mask(f"({value[1:10]})", [value]) == "(***)"


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("postgres://app:p%40ss-w@db.test/main", "password 'p@ss-w' for db.test", "password '***' for db.test"),
        ("redis://:hunter2@cache.test:6379", "AUTH hunter2 to cache.test:6379", "AUTH *** to cache.test:6379"),
        ("https://hooks.test/in/a1B2c3D4e5F6g7H8i9", "url: /in/a1B2c3D4e5F6g7H8i9 (", "url: /in/*** ("),
        ("https://a1B2c3D4e5F6g7H8i9@git.test/x", "user a1B2c3D4e5F6g7H8i9 at git.test", "user *** at git.test"),
        ("Server=db;Password=hunter2;", "bad hunter2!", "bad ***!"),
        ("https://api.example.org/v1", "connect to api.example.org:443", "connect to api.example.org:443"),
        ("/home/someone/project/data", "read /home/someone/project/a.txt", "read /home/someone/project/a.txt"),
        ("db.example.org:5432", "port 5432 of it", "port 5432 of it"),
        ("alices-token", "alice", "alice"),
        ("production", "an introduction to 100%25 &amp; \\n", "an introduction to 100%25 &amp; \\n"),
        ("ab\udcffcd", "'ab\\udcffcd' b'ab\\xffcd' \ud800", "'***' b'***' \ud800"),
    ],
)
def test_only_the_secret_part_of_a_setting_is_masked_alone(value, text, shown):
    assert mask(text, [value]) == shown


@pytest.mark.parametrize("name", ESCAPES)
def test_output_is_masked_wherever_it_is_divided(name):
    rng = random.Random(name)
    for value in values(12):
        data, transcript, shown = f"sent ({ESCAPES[name](value)}) in vain\n".encode(), Transcript((value,)), ""
        while data:
            size = rng.randint(1, 9)
            transcript.feed(data[:size])
            data, shown = data[size:], shown + transcript.take()
        assert shown == "sent (***) in vain\n", value


@pytest.mark.slow
def test_flood_leaves_no_piece_on_either_side_of_its_gap():
    for indent in range(30):
        transcript = Transcript(("QWERTYUIOPASDFGHJKLZXCVBNM",))
        transcript.feed(b" " * indent + b"QWERTYUIOPASDFGHJKLZXCVBNM " * 700 + b" " * indent)
        assert not re.search("[A-Z]{4}", transcript.take())


def test_own_error_is_masked_and_the_rest_of_its_json_is_untouched():
    body = rb'{"error": {"url": "/?k=a%22b\\cd"},  "n": 1.10, "sent": ["a\"b\\cd", "\u00e9"]}'

    outcome = with_error_masked(from_handler(body, 1000), ['a"b\\cd', "error"])

    assert outcome.text == r'{"error": {"url": "/?k=***"},  "n": 1.10, "sent": ["***", "\u00e9"]}'
    assert outcome.own_error == "{'url': '/?k=***'}"


@pytest.mark.slow
def test_escaped_value_reaches_neither_the_model_nor_the_log(project):
    body = """
        url = "/?key=" + quote_plus(os.environ["T_KEY"])
        print(url)
        if args:
            raise ValueError(url)
        return {"error": url}
    """
    project.tool("t", body, top="import os\nfrom urllib.parse import quote_plus")
    project.configure("[sandbox.t]\nenv = 'T_KEY'")
    project.write(".env", "T_KEY='can ary/+='")

    with project.runner() as runner:
        said = [runner.call("t", arguments) for arguments in ({}, {"raise": True})]

    assert all("/?key=***" in text for text in said)
    assert "ary%2F" not in json.dumps([said, project.log()])


def test_result_that_says_it_failed_is_masked_and_a_success_is_not(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-90210")
    project.tool("echo", "return args['value']")
    project.configure("[sandbox.echo]\nenv = ['TOKEN']")
    runner, text = project.runner(), "sent canary-90210"
    failures = [f"Error: {text}", f"Request failed: {text}", f"HTTPError: {text}", {"errors": [text]}]
    failures += [{"success": False, "message": text}, {"status": "error", "detail": text}]
    successes = [text, f"{text} with no error", {"errors": [], "ok": True, "a": text}, {"rows": [{"ok": False}, text]}]

    for value in (*failures, *successes):
        assert ("sent ***" if value in failures else text) in runner.call("echo", {"value": value})


def test_file_beside_an_error_is_not_damaged_by_a_short_value():
    data = f"data:image/png;base64,{'A' * 1000}prod{'B' * 1000}"
    result = json.dumps({"error": "in prod", "image": data, "key": f"{'A' * 1000}canary90210"})

    shown = json.loads(with_error_masked(from_handler(result.encode(), 10_000), ["prod", "canary90210"]).result)

    assert shown == {"error": "in ***", "image": data, "key": f"{'A' * 1000}***"}


@pytest.mark.parametrize("before", [b"", b"a", b"ab", b"a" * 1000])
def test_file_that_holds_a_value_is_masked_and_stays_a_file(before):
    data = f"data:text/plain;base64,{base64.b64encode(before + b'canary90210-value!').decode()}"
    result = json.dumps({"error": "failed", "file": data})

    shown = json.loads(with_error_masked(from_handler(result.encode(), 10_000), ["canary90210-value"]).result)

    assert base64.b64decode(shown["file"].partition(",")[2], validate=True) == before + b"***!"
