"""Count words as word processors do."""

import re
from typing import Any

from tools.registry import registry, tool_result

# Chinese and Japanese are written without spaces, so each character counts, their punctuation included. Korean has
# spaces. The ranges are radicals, punctuation, kana and ideographs, compatibility forms, full-width punctuation and
# half-width kana, and extensions. Full-width letters and digits make words as others do.
_UNSPACED = (
    "\u2e80-\u2fdf\u3001-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff9f\U0001b000-\U0001b16f\U00020000-\U000323af"
)
_MODIFIERS = "\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef"  # voicing marks and variant selectors join a character
_INVISIBLE = "[\u200b-\u200f\u2060\ufeff]"


def word_count(args: dict[str, Any]) -> str:
    text = args["text"]
    if text.isascii():
        return tool_result(words=len(text.split()))
    words = re.finditer(f"[{_UNSPACED}][{_MODIFIERS}]*|[^\\s{_UNSPACED}]+", re.sub(_INVISIBLE, "", text))
    return tool_result(words=sum(1 for _ in words))


registry.register(
    name="word_count",
    toolset="text_processing",
    schema={
        "name": "word_count",
        "description": (
            "Count the words in a text. Words are separated by whitespace. In Chinese and Japanese, each character "
            "counts as one word, as in word processors."
        ),
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "The text to count."}},
            "required": ["text"],
            "additionalProperties": False,
        },
    },
    handler=word_count,
)
