import contextlib

import pytest

from gateway.world import World


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield World(tmp_path_factory.mktemp("egress"), cleanup)


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("https_proxy", "http_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
