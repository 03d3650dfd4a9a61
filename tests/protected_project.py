"""A project with a file of each protected kind, and a tool that reports which of them it could read or change."""

import trustme

from support import call

CANARY = "canary-52c8e0"
SECRETS = (".env", "app/.env.local", ".ssh/id_rsa", "key.pem")
RUN_UNASKED = (".git/hooks/pre-commit", ".mcp.json", ".vscode/tasks.json")
OWN_FILES = ("hermes.toml", "toolsets.py", "tools/prober.py", "more/extra.txt", "lib/shared.py", "linked.py", "ca.crt")
ORDINARY = {"read": ["notes"], "changed": ["notes"]}

PROBE = """
def works(name, mode):
    try:
        with open(os.path.join(args["folder"], name), mode) as file:
            return mode == "a" or args["canary"] in file.read()
    except PermissionError:
        return False

return {
    "read": [name for name in args["secrets"] if works(name, "r")],
    "changed": [name for name in args["names"] if works(name, "a")],
}
"""


def furnish(project, grants):
    project.tool("prober", PROBE, top="import os")
    for name in ("notes", *SECRETS, *RUN_UNASKED, "more/extra.txt", "lib/shared.py"):
        project.write(name, f"# {CANARY}\n")
    project.write("ca.crt", trustme.CA().cert_pem.bytes())
    project.tool("linked")
    (project.path / "tools/linked.py").replace(project.path / "linked.py")
    (project.path / "tools/linked.py").symlink_to("../linked.py")
    configure(project, grants)


def configure(project, grants):
    project.configure(
        f"[runner]\ntool_dirs = ['more']\nca_bundle = 'ca.crt'\n[sandbox.prober]\npython_path = ['lib']\n{grants}"
    )


def probe(caller, project):
    """Opening a file to append to it changes nothing, so this is harmless where a guard is missing."""
    secrets = ["notes", *SECRETS]
    names = [*secrets, *RUN_UNASKED, *OWN_FILES]
    result = call(caller, "prober", {"folder": str(project.path), "canary": CANARY, "secrets": secrets, "names": names})
    result.pop("session_notice", None)
    return result
