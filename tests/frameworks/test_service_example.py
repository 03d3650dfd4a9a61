"""examples/service, as real servers on loopback, with a mock model."""

import contextlib
import io
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import httpx
import pytest

for needed in ("fastapi", "openai", "openpyxl", "pydantic_ai"):
    pytest.importorskip(needed, reason=".ci/checks/frameworks installs the frameworks")

ROOT = Path(__file__).parents[2]
mock = runpy.run_path(str(ROOT / "tests/agent/mock_model.py"))
ANALYSIS = """
import pandas as pd
from hermes_tools import page_views
totals = pd.read_csv("teams.csv").merge(pd.DataFrame(page_views())).groupby("team")["views"].sum()
totals.plot.bar().figure.savefig("views.png")
totals.to_excel("views.xlsx")
"""


@contextlib.contextmanager
def serving(module, folder, listener, **variables):
    """Gives its URL. It is ended as a crash would end it."""
    command = [sys.executable, "-m", "uvicorn", f"{module}:app", "--fd", str(listener.fileno())]
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, pass_fds=[listener.fileno()]) as server:
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.kill()


def completion(text=None, **calls):
    """Each keyword is a tool, with its call's id and its one argument."""
    keys = {"execute_code": "code"}
    made = [mock["calling"](tool, json.dumps({keys.get(tool, "name"): text}), id) for tool, (id, text) in calls.items()]
    message = {"role": "assistant", "content": text, "tool_calls": made or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return mock["http"](200, {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]})


def ask(user, url, method="POST", **options):
    headers = {"Authorization": f"Bearer {user}s-token"}
    return httpx.request(method, url, headers=headers, timeout=60, trust_env=False, **options)


def check_analysis(user, app, library, model):
    import openpyxl

    teams = (ROOT / "examples/service/teams.csv").read_text()
    ask(user, f"{app}/files", files={"file": ("teams.csv", teams.replace("\n", "\r\n").encode("utf-8-sig"))})
    overstep = completion(execute_code=("3", "from hermes_tools import delete_document"))
    model.will(completion(execute_code=("2", ANALYSIS)), overstep, completion("Here."))

    reply = ask(user, f"{app}/messages", json={"text": "Chart it"}).json()

    assert reply["files"] == ["plan.txt", "teams.csv", "views.png", "views.xlsx"], model.sent("tool")
    assert ask(user, f"{app}/files/views.png", "GET").content.startswith(b"\x89PNG")
    team_of, totals = dict(line.split(",") for line in teams.split()), Counter()
    for row in ask(user, f"{library}/views", "GET").json():
        totals[team_of[row["page"]]] += row["views"]
    sheet = openpyxl.load_workbook(io.BytesIO(ask(user, f"{app}/files/views.xlsx", "GET").content)).active
    assert dict(sheet.values) == {"team": "views", **totals}
    seen = json.dumps(model.requests[-1])
    assert "data:image/png;base64," in seen and "ImportError" in seen and "2026-01-01" not in seen


@pytest.mark.timeout(300)  # It starts three servers, which import a great deal.
def test_two_users_publish_and_chart_their_own_files_and_approve_a_deletion_after_a_restart(tmp_path):
    with contextlib.ExitStack() as stack:
        for_library, for_app = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        folder = shutil.copytree(ROOT / "examples/service", tmp_path / "service", ignore=lambda *_: ["conversations"])
        for file in (folder / "app.py", folder / "hermes.toml", folder / "tools/library.py"):
            file.write_text(file.read_text().replace("8766", str(for_library.getsockname()[1])))
        model = stack.enter_context(contextlib.closing(mock["MockModel"](roles_alternate=False)))
        library = stack.enter_context(serving("library", folder, for_library))
        variables = {"MODEL": "openai-chat:mock", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "made-up"}

        def published():
            return [ask(user, f"{library}/documents", "GET").json() for user in ("alice", "bob")]

        with serving("app", folder, for_app, **variables) as app:
            for user in ("alice", "bob"):
                assert ask(user, f"{app}/files", files={"file": ("plan.txt", user.encode())}).json() == ["plan.txt"]
            assert ask("eve", f"{app}/files", files={"file": ("plan.txt", b"")}).status_code == 401
            assert ask("bob", f"{app}/files", files={"file": ("../plan.txt", b"")}).status_code == 400
            for path in ("..%2Fplan.txt", "plan.txt/a", "%00", ""):
                assert ask("bob", f"{app}/files/{path}", "GET").status_code == 404
            for user in ("alice", "bob"):
                model.will(completion(publish_document=("1", "plan.txt")), completion("Published."))
                assert ask(user, f"{app}/messages", json={"text": "Publish it"}).json()["text"] == "Published."
                assert ask(user, f"{app}/files/views.png", "GET").status_code == 404
                check_analysis(user, app, library, model)
                model.will(completion(delete_document=(user, "plan.txt")))
                reply = ask(user, f"{app}/messages", json={"text": "Delete it"}).json()
                assert reply["to_approve"] == {user: 'delete_document {"name":"plan.txt"}'}
        assert published() == [{"plan.txt": "alice"}, {"plan.txt": "bob"}]

        with serving("app", folder, for_app, **variables) as app:
            assert ask("bob", f"{app}/approvals", json={"alice": True}).status_code == 409
            model.will(completion("Deleted."), completion("Kept."))
            assert ask("alice", f"{app}/approvals", json={"alice": True}).json()["text"] == "Deleted."
            assert ask("bob", f"{app}/approvals", json={"bob": False}).json()["text"] == "Kept."
            assert ask("alice", f"{app}/approvals", json={"alice": True}).status_code == 409
        assert published() == [{}, {"plan.txt": "bob"}]
        assert "s-token" not in json.dumps(model.requests)
