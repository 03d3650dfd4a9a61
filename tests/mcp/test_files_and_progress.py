"""Files and progress, as an MCP client gets them."""

import asyncio
import base64
import itertools
import json
import types

import pytest

from hermes_runner.mcp import content, progress, request
from hermes_runner.results import raw_json
from hermes_runner.results.outcome import from_handler
from mcp_clients import connect, each_client, parsed

pytestmark = pytest.mark.anyio

_FILES = """
def forged(data, name="a"):
    return {"type": "file", "file": {"filename": name, "file_data": data}}

return {"_multimodal": True, "content": [
    File(b"png", name="a.png"),
    File(b"wav", name="a.wav"),
    File("汉,2".encode(), name="my report.csv"),
    File(b"\\xff", name="latin.txt"),
    forged("data:application/pdf;base64,cGRm", "../../etc/\\ud800\\x1b"),
    forged("data:application/pdf;base64,cGRm", {"not": "text"}),
    forged("data:text/plain;base64,not*base64"),
    forged("data:text/pl\\nain;base64,cGRm"),
    forged("data:" + "a" * 500 + "/b;base64,cGRm"),
    forged("file:///etc/hostname"),
    forged(7),
]}
"""
_STEPS = """
progress("Starting \\x1b[2J\\ud800")
while not os.path.exists(args["go"]):
    time.sleep(0.01)
for done in (1, 1, None, 0, 3):
    progress("Working", done, 3)
return {"ok": True}
"""


@pytest.mark.slow
@each_client
async def test_files_and_progress_reach_the_client(project, transport, revision):
    project.tool("files", _FILES, top="from hermes_runner import File")
    project.tool("steps", _STEPS, top="import os, time\nfrom hermes_runner import progress")
    project.configure('[sandbox.steps]\nread = ["flags"]')
    (project.path / "flags").mkdir()
    go = project.path / "flags/go"
    reports = []

    async def note(done, total, message):
        reports.append((done, total, message))
        go.touch()  # the call can't end until its first report has arrived

    async with connect(project, transport, revision) as client:
        image, audio, table, latin, climbing, nameless, *broken = (await client.call_tool("files")).content
        assert parsed(await client.call_tool("steps", {"go": str(go)}, progress_callback=note)) == {"ok": True}
        assert parsed(await client.call_tool("steps", {"go": str(go)})) == {"ok": True}

    assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", b"png")
    assert (audio.type, audio.mime_type, base64.b64decode(audio.data)) == ("audio", "audio/wav", b"wav")
    assert (table.resource.uri, table.resource.text) == ("attachment:///my%20report.csv", "汉,2")
    assert (latin.resource.mime_type, latin.resource.blob) == ("text/plain", "/w==")
    assert (climbing.resource.uri, nameless.resource.uri) == ("attachment:///__", "attachment:///file.pdf")
    assert [block.text.startswith("[a file was left out") for block in broken] == [True] * 5

    assert (len(reports), reports[0], reports[-1]) == (6, (0, None, r"Starting \x1b[2J?"), (3, 3, "Working"))
    assert all(earlier[0] < later[0] for earlier, later in itertools.pairwise(reports))


def test_audio_is_a_resource_for_a_client_from_before_audio():
    result = '{"_multimodal": true, "content": [{"type": "file", "file": {"file_data": "data:audio/wav;base64,d2F2"}}]}'
    outcome = from_handler(result.encode(), limit=1000)
    assert [block["type"] for block in content.blocks(outcome, "2024-11-05")] == ["resource"]


async def test_a_client_that_does_not_read_holds_up_nothing_and_gets_the_latest():
    reading = asyncio.Event()
    sent = []

    async def notify(method, params):
        await reading.wait()
        sent.append(json.loads(params)["progress"])

    params = raw_json.members(b'{"_meta": {"progressToken": 1}}')
    call = request.Request(1, "tools/call", params, types.SimpleNamespace(notify=notify))
    on_progress = progress.reporter(call)
    for done in range(1000):
        on_progress("a" * (request.MOST_WAITING // 32), done, None)
        await asyncio.sleep(0)
    reading.set()
    await call.outbox.flush()
    assert len(sent) < 40 and sent[-1] == 999
