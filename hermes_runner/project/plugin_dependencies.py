"""The `python_dependencies` in a plugin's manifest, which is as untrusted as its code."""

from pathlib import Path

_KEY = "python_dependencies"
_LARGEST_MANIFEST = 256 * 1024


def declared(folder: Path) -> list[str]:
    """Raises ValueError, with a message that starts with the manifest's name."""
    for path in (folder / "plugin.yaml", folder / "plugin.yml"):
        if path.is_file():
            try:
                with path.open("rb") as file:
                    return _listed(file.read(_LARGEST_MANIFEST + 1))
            except OSError as error:
                raise ValueError(f"{path.name} can't be read: {error.strerror}") from None
            except ValueError as error:
                raise ValueError(f"{path.name} {error}") from None
    return []


def _listed(data: bytes) -> list[str]:
    if _KEY.encode() not in data.replace(b"\0", b""):  # it may be in UTF-16
        return []
    if len(data) > _LARGEST_MANIFEST:
        raise ValueError(f"is over {_LARGEST_MANIFEST // 1024}KB")
    import yaml

    try:
        root = yaml.compose(data, yaml.SafeLoader)  # builds no values, so merge keys can't multiply them
    except (yaml.YAMLError, RecursionError):
        raise ValueError("is not valid YAML") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    listed = next((value for key, value in reversed(pairs) if key.value == _KEY), None)
    if listed is None or listed.tag.endswith(":null"):
        return []
    if not isinstance(listed, yaml.SequenceNode) or not all(isinstance(item, yaml.ScalarNode) for item in listed.value):
        raise ValueError(f'needs a list for {_KEY}, such as ["requests>=2,<3"]')
    return [item.value for item in listed.value]
