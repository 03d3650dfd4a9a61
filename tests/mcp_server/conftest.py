import pytest

from mcp_server.clients import REVISIONS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=REVISIONS)
def revision(request):
    return request.param


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param
