"""An adopted server's tokens are in its client's entry, and pinning it again needs them."""

import json

import pytest

from adopt.test_adopt import TOKEN, User
from hermes_runner.project import lock_file


@pytest.mark.slow
def test_lock_starts_each_adopted_server_with_its_own_entrys_variables(tmp_path, state_folder):
    user = User(tmp_path, state_folder)
    user.script.write_text(user.script.read_text().replace('"name": "tell"', '"name": os.environ["TOOL"]'))
    user.configure(**{name: user.server(env={"TOOL": f"{name}_tool", "API_TOKEN": TOKEN}) for name in ("a", "b")})
    user.hermes("adopt", "--yes")
    user.script.write_text(user.script.read_text().replace("Tells.", "Tells more."))

    output = user.hermes("tools", "lock", "--project", user.project)

    pins = json.loads((user.project / "hermes.lock").read_text())["sandboxes"]
    assert {name: list(pin["tools"]) for name, pin in pins.items()} == {"a": ["a_tool"], "b": ["b_tool"]}
    assert output.count('+      "Tells more."') == 2 and TOKEN not in output


@pytest.mark.slow
def test_sync_does_not_pin_a_server_whose_tools_only_its_client_can_know(tmp_path, state_folder):
    user = User(tmp_path, state_folder)
    user.configure("repository/.vscode/mcp.json", a=user.server(env={"MODE": "${input:mode}"}))
    user.hermes("adopt", "--yes")

    user.hermes("tools", "sync", "--project", user.project)

    assert "a" in user.sandboxes() and lock_file.read(user.project) == {}


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["."], ["${workspaceFolder}"]])
def test_server_that_quotes_its_folder_works_in_any_and_lock_does_not_break_it(tmp_path, state_folder, arguments):
    user = User(tmp_path, state_folder)
    user.script.write_text(user.script.read_text().replace('"Tells."', "os.getcwd()"))
    file = user.configure(".cursor/mcp.json", a=user.server(*arguments))

    for command in (["adopt", "--yes"], ["tools", "lock", "--project", user.project]):
        assert "a isn't pinned, since it quotes its working folder" in user.hermes(*command)

    entry = json.loads(file.read_text().replace("${workspaceFolder}", str(user.repository)))["mcpServers"]["a"]
    assert user.use(entry)["cwd"] == str(user.repository)
