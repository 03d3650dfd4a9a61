"""Text that a tool had a hand in, made safe to show on a terminal."""

import json
import re

# Controls other than tab and newline, those that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Variation selectors and fillers, which count as printable and can carry a hidden message.
_BLANK = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def visible_json(value: object) -> str:
    """All of it, as JSON, with whatever is invisible or would steer a terminal spelt out."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    unseen = {character for character in set(text) - {"\n"} if not character.isprintable() or _BLANK.match(character)}
    return text.translate({ord(character): json.dumps(character)[1:-1] for character in unseen})
