"""A grant names a path. In another mount namespace, that path is another file."""

import pytest

from machines import add_executor
from support import call


@pytest.mark.parametrize("change", ["os.truncate(path, 0)", "os.chmod(path, 0)"])
def test_keeper_changes_no_file_of_another_sandbox_that_has_a_granted_name(project, change):
    for name in ("subject", "neighbour"):
        add_executor(project, name)
    project.configure("[sandbox.subject]\nwrite = ['/dev/shm']\n[sandbox.neighbour]\nsubprocess = true")
    runner = project.runner()
    made = call(runner, "neighbour", {"code": "open('/dev/shm/canary', 'w').write('whole'); value = os.getpid()"})
    if made.get("error_type") == "denied":
        pytest.skip("this machine refuses namespaces, so no sandbox has a /dev/shm of its own")

    result = call(runner, "subject", {"code": change, "path": f"/proc/{made['value']}/root/dev/shm/canary"})

    assert "error" in result
    looking = "status = os.stat('/dev/shm/canary'); value = [status.st_size, status.st_mode & 0o600]"
    assert call(runner, "neighbour", {"code": looking}) == {"value": [5, 0o600]}
