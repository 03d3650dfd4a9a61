import pytest

from mcp_clients import HANDSHAKE, STATELESS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=[HANDSHAKE, pytest.param(STATELESS, marks=pytest.mark.slow)])
def revision(request):
    return request.param


@pytest.fixture(params=[pytest.param("stdio", marks=pytest.mark.slow), "http"])
def transport(request):
    return request.param
