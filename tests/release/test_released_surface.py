"""Every command, option, function, argument and configuration key that a release documents is still there."""

import re

import certifi

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# These keys name things that must exist. With `cgroup = true`, the runner would change this machine's cgroups.
FIXED = {"cgroup": "false", "plugins": "[]", "tool_dirs": "[]", "ca_bundle": repr(certifi.where())}
# A release took any text for a path, but its docs show only these forms.
FIXED |= {"read": "['templates', '~/shared']", "write": "'notes'", "python_path": "['.', 'src']", "home": "'data'"}
FIXED |= {"cwd": "'notes'", "workspace": "'workspace'", "sockets": "['run/.s.PGSQL.5432']"}
FIXED |= {"command": "['bin/server', '--match', '*.md', 'postgres://me:pa$$@host/db']"}


def options_in(help_text):
    """Each option's name, and what --help shows of its value: nothing for a flag."""
    options = {}
    for entry in re.findall(r"^  (-\S.*?)(?:  |$)", help_text.partition("\nOptions:\n")[2], re.MULTILINE):
        names, value = re.fullmatch(r"((?:-[\w-]+(?:, | / )?)+) ?(.*)", entry).groups()
        options |= dict.fromkeys(re.split(", | / ", names), value)
    return options


def changes_in_command(command, help_text):
    options = options_in(help_text)
    for name, old in command["options"].items():
        if name not in options:
            yield f"{name} is gone"
            continue
        if old["flag"] != (options[name] == ""):
            yield f"{name} differs in whether it takes a value"
        for choice in set(old["choices"]) - set(re.findall(r"[\w-]+", options[name])):
            yield f"{name} {choice} is gone"
    if not command["is_group"]:
        arguments = help_text.splitlines()[0].partition("[OPTIONS]")[2].replace(" -- ", " ").split()
        if len(arguments) < len(command["arguments"]):
            yield "an argument is gone"
        if sum(not word.startswith("[") for word in arguments) > sum(old["required"] for old in command["arguments"]):
            yield "it needs more arguments"


def test_commands_and_options_remain(surface, current):
    changes = []
    for command in surface["commands"]:
        help_text = current.hermes(*command["words"], "--help").stdout
        changes += [f"hermes {' '.join(command['words'])}: {text}" for text in changes_in_command(command, help_text)]

    assert ["runner", "logs"] in [command["words"] for command in surface["commands"]]
    assert changes == []


def test_both_names_of_the_command_remain(surface, current):
    versions = [current.run(current.python.with_name(name), "--version").stdout for name in surface["scripts"]]

    assert [version.split()[0] for version in versions] == ["hermes-runner", "hermes-runner"]


def changes_in_parameters(old, new, documented):
    by_name = {parameter["name"]: parameter for parameter in new}
    for position, parameter in enumerate(old):
        name, kind = parameter["name"], parameter["kind"]
        now = by_name.get(name)
        if kind.startswith("VAR_"):
            if kind not in [each["kind"] for each in new]:
                yield f"*{name} is gone"
        elif name not in documented:
            continue
        elif now is None:
            yield f"{name} is gone"
        elif now["kind"] not in (kind, "POSITIONAL_OR_KEYWORD") or (kind in POSITIONAL and new.index(now) != position):
            yield f"{name} has moved"
        elif parameter["default"] not in (None, now["default"]):
            yield f"{name} has another default"
    for name in by_name.keys() - {parameter["name"] for parameter in old}:
        if by_name[name]["default"] is None and not by_name[name]["kind"].startswith("VAR_"):
            yield f"{name} is new and required"


def changes_in_member(old, new, documented):
    """`documented` is None for a class that the docs never call, since its constructor is internal."""
    if new is None:
        yield "it is gone"
        return
    if old.get("is_async") != new.get("is_async"):
        yield "it is called in another way"
    for base in set(old.get("bases", [])) - set(new.get("bases", [])):
        yield f"it is no longer a {base}"
    if documented is not None:
        yield from changes_in_parameters(old.get("parameters", []), new.get("parameters", []), documented)


def test_functions_and_arguments_remain(release, current, release_docs, documented):
    old, new = release.program("signatures.py"), current.program("signatures.py")
    pages = release_docs["reference.md"] + release_docs["hermes-agent.md"]
    listed = set(re.findall(r"`(?:await |registry\.|@)?(\w+)[`(]", pages))
    changes, compared = [], []
    for group, owners in old.items():
        for owner, members in owners.items():
            for name in members if owner == "with Runner" else listed & members.keys():
                compared.append(f"{owner}.{name}")
                is_called = not members[name].get("is_class") or f"{name}(" in pages
                found = changes_in_member(members[name], new[group][owner].get(name), documented if is_called else None)
                changes += [f"{owner}.{name}: {text}" for text in found]

    assert {"hermes_runner.Runner", "Runner.acall", "registry.register", "toolsets.get_toolset"} <= set(compared)
    assert changes == []


def configuration(sections, turn):
    """A hermes.toml that sets every key, each to the next of the values that it takes."""
    lines = []
    for section, keys in sections.items():
        for key, values in keys.items():
            # Some keys exclude each other, so each has a sandbox or a tool of its own.
            table = f"{section}.{key}" if section in ("sandbox", "tool") else section.replace("client", "client.alice")
            value = values[turn % len(values)]
            lines.append(f"{table}.{key} = {FIXED.get(key, value)}")
            if key == "prefix":
                lines.append(f"{table}.import = 'json:dumps'")
    return "\n".join(lines)


def test_configuration_keys_take_the_values_that_they_took(surface, release, current):
    sections = surface["sections"]
    turns = max(len(values) for keys in sections.values() for values in keys.values())
    texts = [configuration(sections, turn) for turn in range(turns)]
    control = "limits.no_such_key = 1"

    for installation in (release, current):
        *errors, refusal = installation.program("try_settings.py", [*texts, control])
        assert set(errors) == {None}
        assert "no_such_key" in refusal


def test_limits_remain_keywords_of_runner(surface, current, release_docs):
    defaults = dict(re.findall(r"^\| `(\w+)` \| `(.+?)` \|", release_docs["configuration.md"], re.MULTILINE))
    keywords = ", ".join(f"{name}={defaults[name]}" for name in surface["sections"]["limits"])
    program = (
        "from hermes_runner import Runner\n"
        f"print(Runner(toolsets=['text_processing'], {keywords}).call('clean_text', dict(text='a')))"
    )

    assert "error" not in current.run(current.python, "-Ic", program).stdout


def test_pytest_fixture_and_marker_remain(current):
    project = current.folder / "fixture"
    project.mkdir()
    (project / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.hermes_runner(toolsets=['text_processing'])\n"
        "def test_it(hermes_runner):\n"
        "    assert hermes_runner.call('word_count', {'text': 'a b'}) == '{\"words\": 2}'\n"
    )

    assert "1 passed" in current.run(current.python, "-Im", "pytest", "--strict-markers", cwd=project).stdout
