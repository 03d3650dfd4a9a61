"""Files as people really save them give the same result as clean ones, or a message that names the cause."""

import codecs
import json
import os
import subprocess
import sys

import pytest

from support import Project, call

FILES = {
    "tools/问候 语.py": (
        "import os\nfrom tools.registry import registry\n"
        "def greet(args):\n"
        "    return [args['name'], os.environ['GREETING'], open('数据 夹/名.txt').read(), '''好\n''']\n"
        "registry.register('greet', '工具', {'description': '打招呼'}, greet)\n"
    ),
    "toolsets.py": "TOOLSETS['工具'] = {\n    'tools': 'greet',\n}\n",
    "hermes.toml": "[sandbox.'问候 语']\nread = '数据 夹'  # 注释\nenv = 'GREETING'\n",
    ".env": "GREETING=你好 啊\nOTHER=1\n",
    "参数 一.json": '{\n  "name": "世界"\n}\n',
    "calls.jsonl": '{"id": 1, "name": "greet", "arguments": {"name": "世界"}}\n' * 2,
}
RESULT = ["世界", "你好 啊", "内容", "好\n"]
ANY_FILE = {
    "clean": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank_lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no_final_newline": lambda text: text.rstrip().encode(),
}
DATA_FILES = {
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf_16_big_endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf_16_unmarked": lambda text: text.encode("utf-16-le"),
}
LOCALES = {
    "c": {"LANG": "C", "LC_ALL": "C"},
    "ascii": {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
}


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "我的 项目")
    for name, text in {**FILES, "数据 夹/名.txt": "内容"}.items():
        made.write(name, text)
    yield made
    made.close()


def assert_works(project, env=None):
    called = project.hermes("run", "-t", "工具", "--call", "greet", "--args", "@参数 一.json", env=env)
    assert (called.stderr, json.loads(called.stdout)) == ("", RESULT)
    calls = (project.path / "calls.jsonl").read_bytes()
    streamed = project.hermes("run", "-t", "工具", "--jsonl", input=calls, env=env)
    assert list(map(json.loads, streamed.stdout.splitlines())) == [{"id": 1, "result": RESULT}] * 2


@pytest.mark.slow
@pytest.mark.parametrize("way", ANY_FILE | DATA_FILES)
def test_files_saved_another_way_mean_the_same(project, way):
    for name, text in FILES.items():
        if way in ANY_FILE or not name.endswith(".py"):
            project.write(name, (ANY_FILE | DATA_FILES)[way](text))

    assert_works(project)


@pytest.mark.slow
def test_python_files_may_have_a_coding_line(project):
    for name in ("tools/问候 语.py", "toolsets.py"):
        project.write(name, f"# -*- coding: gbk -*-\n{FILES[name]}".encode("gbk"))

    assert_works(project)


@pytest.mark.slow
@pytest.mark.parametrize("env", LOCALES.values(), ids=LOCALES)
def test_chinese_works_in_any_locale(project, env):
    assert_works(project, env)
    typed = project.hermes("run", "-t", "工具", "--call", "greet", "--args", '{"name": "世界"}', env=env)
    assert json.loads(typed.stdout) == RESULT
    assert json.loads(project.hermes("run", "-t", "工具", input="greet name=世界", env=env).stdout) == RESULT
    assert "打招呼" in project.hermes("tools", "show", "greet", env=env).stdout
    assert project.hermes("tools", "new", "another", "-t", "工具", env=env).returncode == 0


@pytest.mark.slow
def test_host_program_that_cannot_spell_the_path_is_told_the_fix(project):
    code = "from hermes_runner import Runner; Runner()"
    env = os.environ | LOCALES["ascii"]

    done = subprocess.run([sys.executable, "-c", code], cwd=project.path, env=env, capture_output=True, text=True)

    assert done.stderr.endswith("Set PYTHONUTF8=1.\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "encoding", "said"),
    [
        ("tools/问候 语.py", "utf-16", "saved as UTF-16"),
        ("tools/问候 语.py", "gbk", "问候 语.py:4 did not load: it raised SyntaxError: this is not UTF-8"),
        ("toolsets.py", "gbk", "coding line"),
        ("hermes.toml", "gbk", "hermes.toml, line 1: this is not UTF-8"),
        (".env", "gbk", ".env, line 1: this is not UTF-8"),
        ("参数 一.json", "gbk", "参数 一.json, line 2: this is not UTF-8"),
    ],
)
def test_encoding_that_cannot_be_known_is_named_as_the_cause(project, name, encoding, said):
    project.write(name, FILES[name].encode(encoding))

    done = project.hermes("run", "-t", "工具", "--call", "greet", "--args", "@参数 一.json")

    assert done.returncode != 0
    assert said in done.stderr


@pytest.mark.slow
def test_tilde_is_the_home_folder_in_every_path(project):
    project.configure(FILES["hermes.toml"].replace("数据 夹", "~/我的 项目/数据 夹")).rename(
        project.path / "other.toml"
    )
    paths = ["--project", "~/我的 项目", "--config", "~/我的 项目/other.toml", "--args", "@~/我的 项目/参数 一.json"]

    done = project.hermes("run", "-t", "工具", "--call", "greet", *paths, env={"HOME": str(project.path.parent)})

    assert json.loads(done.stdout) == RESULT


@pytest.mark.slow
def test_bad_line_gets_its_own_result_and_the_rest_go_on(project):
    good = FILES["calls.jsonl"].splitlines()[0]
    bad = [b"```json", b"[1]", good.encode()[:-1], good.encode("gbk"), b'{"id": NaN}', b'{"id": 7}', b"[" * 100_000]
    joined_by_cat = codecs.BOM_UTF8 + good.encode()

    done = project.hermes("run", "-t", "工具", "--jsonl", input=b"\r\n".join([*bad, b"", joined_by_cat]))

    *failures, last = (json.loads(line)["result"] for line in done.stdout.splitlines())
    assert (last, done.returncode) == (RESULT, 0)
    assert [(failure["error_type"], failure["error"].split()[1]) for failure in failures] == [
        ("invalid_arguments", str(number + 1)) for number in range(len(bad))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_line_with_a_number_that_json_lacks_keeps_its_id(project, number):
    line = f'{{"id": 7, "name": "greet", "arguments": {{"name": {number}}}}}'

    answer = json.loads(project.hermes("run", "-t", "工具", "--jsonl", input=line).stdout)

    assert (answer["id"], answer["result"]["error_type"]) == (7, "invalid_arguments")


@pytest.mark.slow
def test_editors_leftovers_are_ignored(project):
    original = project.tool("subject", "return ['real']")
    leftovers = [
        *("subject.py~", "#subject.py#", ".subject.py.swp", "._subject.py", "subject.py.bak", "subject.orig.py"),
        *("subject copy.py", "subject copy 2.py", "subject - Copy.py", "subject (1).py", "Copy of subject.py"),
        *(
            "subject - 副本.py",
            "subject的副本.py",
            "subject_BACKUP_123.py",
            "flycheck_subject.py",
            "subject_flymake.py",
        ),
        *(".ipynb_checkpoints/subject-checkpoint.py", "__pycache__/tool.py", "subject copy/tool.py"),
    ]
    for name in leftovers:
        project.write(f"tools/{name}", original.read_bytes())
    original.with_name(".#subject.py").symlink_to("someone@host.123")
    os.mkfifo(original.with_name("pipe.py"))

    assert call(project.runner(), "subject") == ["real"]
    assert project.warnings == []
