"""The package as users get it: built, installed elsewhere, and run from their own folder."""

import json
import subprocess
import sys
import sysconfig

from support import REPOSITORY


def test_installed_wheel_runs_the_main_job_in_a_users_folder(project, tmp_path):
    environment, uv = tmp_path / "environment", [sys.executable, "-m", "uv", "--offline", "--no-cache", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    python, [wheel] = environment / "bin/python", tmp_path.glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--no-deps", "--python", python, wheel], check=True)
    # Tests reach no index, so the dependencies are borrowed. The checkout's own .pth isn't read this way.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(*command):
        return json.loads(subprocess.run(command, cwd=project.path, capture_output=True, check=True).stdout)

    job = ["run", "--toolset", "text_processing", "--isolate", "--call", "word_count", "--args", '{"text": "a b c d"}']
    assert run(environment / "bin/hermes", *job) == {"words": 4}

    top = "import hermes_runner"
    project.tool("word_count", "return [args['text'], hermes_runner.__file__]", top=top, toolset="text_processing")
    own = ["a b c d", str(packages / "hermes_runner/__init__.py")]
    assert run(environment / "bin/hermes", *job) == run(environment / "bin/hermes-runner", *job) == own
    script = "import hermes_runner; print(hermes_runner.Runner('.').call('word_count', {'text': 'a b c d'}))"
    assert run(python, "-c", script) == own
