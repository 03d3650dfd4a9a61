"""Real jobs in a granted repository that has a `.env`, beside the same jobs unconfined."""

import json
import random
import subprocess
import sys

from harness import race, repeated, within

from hermes_runner import Runner

FILES, FOLDERS, CHANGED = 5600, 400, 150
PYTHON = f"{sys.executable} -B"
GIT = "git -c user.name=Bench -c user.email=bench@example.com"
TEST = "import pytest\n\n@pytest.mark.parametrize('n', range(20))\ndef test_file(tmp_path, n):\n    {}\n"
JOBS = {
    "Importing large packages": (f"{PYTHON} -c 'import httpx, jsonschema, pydantic, rich.console'", 1.25),
    "A test suite": (f"{PYTHON} -m pytest -q -p no:cacheprovider --basetemp=temporary tests", 1.25),
    "`git status` and a large diff": ("git status --short && git diff", 2.5),
    f"Unpacking {FILES:,} files with tar, and removing them": ("mkdir out && tar xf src.tar -C out && rm -r out", 5),
    "`grep -r` over them": ("grep -r value_590 src", 4),
}


def make_repository(folder):
    rng = random.Random(0)
    files = [folder / f"src/{number % 20}/{number % FOLDERS}/file{number}.py" for number in range(FILES)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"value_{line} = {rng.random()}\n" for line in range(rng.randrange(20, 600))))
    (folder / "tests").mkdir()
    for number in range(10):
        (folder / f"tests/test_{number}.py").write_text(TEST.format("assert (tmp_path / 'a').write_text('a') == 1"))
    (folder / ".env").write_text("KEY=made-up\n")
    (folder / ".gitignore").write_text(".env\n*.tar\ntemporary\n")
    prepare = f"git init -q && git add -A && {GIT} -c gc.auto=0 commit -qm first && tar cf src.tar src"
    subprocess.run(prepare, shell=True, cwd=folder, check=True)
    for file in rng.sample(files, CHANGED):
        file.write_text(file.read_text().replace("0.1", "1.0"))


def in_a_repository(folder):
    make_repository(folder / "workspace")
    (folder / "hermes.toml").write_text('[sandbox.terminal]\ncpu = "1m"')

    def unconfined(command):
        subprocess.run(["bash", "-c", command], cwd=folder / "workspace", check=True)

    def confined(command):
        result = json.loads(runner.call("terminal", {"command": command}))
        assert result.get("exit_code") == 0, result

    with Runner(folder, ["terminal"]) as runner:
        for what, (command, target) in JOBS.items():
            quiet = f"({command}) | wc -c > /dev/null; exit ${{PIPESTATUS[0]}}"
            times = race({"ours": repeated(confined, 1, quiet), "unconfined": repeated(unconfined, 1, quiet)}, 7)
            within(what, times, "unconfined", target)
