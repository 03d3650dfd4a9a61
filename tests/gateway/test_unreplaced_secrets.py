"""Where a placeholder isn't replaced, the failure that follows says why."""

import shutil

import pytest

from gateway.world import TOKEN
from hermes_sandbox.gateway.judging import Placeholders
from hermes_sandbox.policy import Secret

ADVICE = "move it from secrets to env under [sandbox.holder]"


@pytest.mark.parametrize(
    ("code", "where"),
    [
        ("get(f'{url}/bot{TOKEN}/forbidden')", "path"),
        ("get(url + '/forbidden', 'POST', f'secret={TOKEN}'.encode())", "body"),
        ("get(url + '/forbidden', 'POST', bytes(100_000) + TOKEN.encode())", "body"),
    ],
)
def test_placeholder_in_a_path_or_body_explains_the_hosts_refusal(world, code, where):
    result = world.attempt("holder", code)

    assert f"the secret TOKEN in the {where} of a request" in result["error"] and "403" in result["error"]
    assert ADVICE in result["hint"]
    assert TOKEN not in f"{world.api.seen[0].target}{world.api.seen[0].body}"


@pytest.mark.parametrize("code", ["get(url + '/forbidden')", "get(f'{url}/{TOKEN}'); 1 / 0"])
def test_other_failures_are_not_put_down_to_it(world, code):
    result = world.attempt("holder", code)

    assert result["error_type"] == "exception" and "hint" not in result


def test_postgresql_at_a_secrets_host(world):
    if not shutil.which("psql", path="/usr/bin"):
        pytest.skip("psql is not installed")
    code = "subprocess.run([max(glob.glob('/usr/lib/postgresql/*/bin/psql')), '-w', url], check=True)"

    result = world.attempt("holder", f"import glob; {code}", url=f"postgresql://localhost:{world.plain.port}")

    assert "the secret TOKEN or OTHER_TOKEN over a connection that isn't HTTP" in result["error"]
    assert ADVICE in result["hint"]


def test_database_elsewhere_that_turns_the_placeholder_down(world):
    result = world.attempt("holder", "raise OSError('FATAL: password authentication failed for user \"app\"')")

    assert ADVICE in result["hint"]


def test_placeholder_is_found_once_wherever_it_is_cut():
    sent = b"..stand-in..stand-in"
    for cut in range(len(sent)):
        placeholders = Placeholders([Secret("TOKEN", (), "stand-in", "the-real")])
        assert placeholders.names_in(sent[:cut]) + placeholders.names_in(sent[cut:]) == ["TOKEN"]
