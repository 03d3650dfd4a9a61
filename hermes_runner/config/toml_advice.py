"""Says what a TOML syntax error most likely comes from. It never quotes the line, which may hold a secret."""

import re


def toml_advice(text: str, error: str) -> str:
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    found = line[int(place[2]) - 1 :][:1]
    if line.lstrip().startswith("```"):
        return "Remove the ``` lines: they are Markdown."
    if error.startswith(("Cannot declare", "Cannot overwrite")):
        return "A section or key can be there only once, so join the two."
    if "\\" in line:
        return "A backslash starts an escape. Write paths with /, or in 'single quotes'."
    if not found.isascii():
        import unicodedata

        name = f"U+{ord(found):04X} {unicodedata.name(found, '')}".strip()
        return f"The character there is {name}. Outside quotes, type only ASCII, and use straight quotes."
    if re.search(r"=\s*(true|false|yes|no|on|off)\s*(#|$)", line, re.IGNORECASE):
        return "A switch is true or false, in lower case."
    return 'Each line is key = value, and sizes, times and paths need quotes: memory = "512MB".'
