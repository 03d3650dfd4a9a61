"""examples/service, as real servers on loopback, with a mock model."""

import contextlib
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

for needed in ("fastapi", "openai", "pydantic_ai"):
    pytest.importorskip(needed, reason=".ci/checks/frameworks installs the frameworks")

ROOT = Path(__file__).parents[2]
mock = runpy.run_path(str(ROOT / "tests/agent/mock_model.py"))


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
    """Each keyword is a tool, with its call's id and the document's name."""
    made = [mock["calling"](tool, json.dumps({"name": name}), id) for tool, (id, name) in calls.items()]
    message = {"role": "assistant", "content": text, "tool_calls": made or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return mock["http"](200, {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]})


def ask(user, url, method="POST", **options):
    headers = {"Authorization": f"Bearer {user}s-token"}
    return httpx.request(method, url, headers=headers, timeout=60, trust_env=False, **options)


@pytest.mark.timeout(300)  # It starts three servers, which import a great deal.
def test_two_users_publish_their_own_files_and_approve_a_deletion_after_a_restart(tmp_path):
    with contextlib.ExitStack() as stack:
        for_library, for_app = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        folder = shutil.copytree(ROOT / "examples/service", tmp_path / "service", ignore=lambda *_: ["conversations"])
        for file in (folder / "app.py", folder / "hermes.toml", folder / "tools/library.py"):
            file.write_text(file.read_text().replace("8766", str(for_library.getsockname()[1])))
        model = stack.enter_context(contextlib.closing(mock["MockModel"]()))
        library = stack.enter_context(serving("library", folder, for_library))
        variables = {"MODEL": "openai-chat:mock", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "made-up"}

        def published():
            return [ask(user, f"{library}/documents", "GET").json() for user in ("alice", "bob")]

        with serving("app", folder, for_app, **variables) as app:
            for user in ("alice", "bob"):
                assert ask(user, f"{app}/files", files={"file": ("plan.txt", user.encode())}).json() == ["plan.txt"]
            assert ask("eve", f"{app}/files", files={"file": ("plan.txt", b"")}).status_code == 401
            assert ask("bob", f"{app}/files", files={"file": ("../plan.txt", b"")}).status_code == 400
            for user in ("alice", "bob"):
                model.will(completion(publish_document=("1", "plan.txt")), completion("Published."))
                assert ask(user, f"{app}/messages", json={"text": "Publish it"}).json()["text"] == "Published."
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
