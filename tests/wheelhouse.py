"""Packages that the tests build, in a folder that stands in for an index."""

import tarfile
import zipfile


class Wheelhouse:
    def __init__(self, path):
        self.path = path
        self.canary = path.with_name("canary")  # made by any package's code that runs outside a sandbox
        path.mkdir()

    def wheel(self, name, version, requires=(), files=None):
        info = f"{name}-{version}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        contents = {
            f"{name}/__init__.py": f"VERSION = {version!r}\n",
            **(files or {}),
            f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {item}" for item in requires), ""]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*contents, f"{info}/RECORD"))
        with zipfile.ZipFile(wheel := self.path / f"{name}-{version}-py3-none-any.whl", "w") as archive:
            for path, text in contents.items():
                archive.writestr(path, text)
        return wheel

    def source_tree(self, folder):
        """Its build backend is its own, so building it needs no index, and makes the canary."""
        folder.mkdir(parents=True)
        (folder / "backend.py").write_text(f"open({str(self.canary)!r}, 'w').close()\n")
        (folder / "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        )
        return folder

    def source_archive(self, name, version):
        tree = self.source_tree(self.path.with_name(f"{name}-{version}"))
        with tarfile.open(path := self.path / f"{name}-{version}.tar.gz", "w:gz") as archive:
            archive.add(tree, tree.name)
        return path


def header(*dependencies, more=""):
    lines = [f"dependencies = {list(dependencies)!r}", *more.splitlines()]
    return "\n".join(["# /// script", *(f"# {line}" for line in lines), "# ///"])


def version_tool(project, name, *dependencies, module="shapes", more=""):
    """A tool that says which version of a package it has."""
    return project.tool(name, f"return [{module}.VERSION]", top=f"{header(*dependencies, more=more)}\nimport {module}")
