"""Tidy text that was copied from pages, documents or terminals."""

import re
from typing import Any

from tools.registry import registry, tool_result

_LINE_BREAKS = "\n\r\v\f\x85\u2028\u2029"
_JOINERS = "\u200c\u200d"
_VISIBLE_FORMATS = "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2"  # Arabic and Syriac signs
_TERMINAL_CODE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
# Tag characters can spell out a hidden message. Their one use is in the flags of England, Scotland and Wales.
_FLAG_OR_TAGS = (
    "(\U0001f3f4\U000e0067\U000e0062(?:\U000e0065\U000e006e\U000e0067|\U000e0073\U000e0063\U000e0074"
    "|\U000e0077\U000e006c\U000e0073)\U000e007f)|[\U000e0000-\U000e007f]+"
)
# Scripts from Arabic to Sinhala, Myanmar, Khmer and Mongolian spell with joiners, and so do emoji.
_JOINING = (("\u0600", "\u0dff"), ("\u1000", "\u109f"), ("\u1780", "\u18af"))
_EMOJI = (("\u2600", "\u27bf"), ("\ufe0f", "\ufe0f"), ("\U0001f300", "\U0001faff"))


def clean_text(args: dict[str, Any]) -> str:
    import unicodedata

    form = args.get("form", "NFC")
    text = re.sub(_TERMINAL_CODE, "", args["text"]).replace("\r\n", "\n")
    text = text.translate({ord(each): _replacement(each, unicodedata.category(each)) for each in set(text)})
    text = unicodedata.normalize(form, re.sub(_FLAG_OR_TAGS, r"\1", text))
    # Taking a joiner out can bring a letter and its accent together.
    text = unicodedata.normalize(form, re.sub(f"[{_JOINERS}]+", _joiner_if_needed, text))
    if args.get("whitespace") != "keep":
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(" ".join(line.split()) for line in text.split("\n"))).strip()
    return tool_result(text=text)


def _replacement(character: str, category: str) -> str:
    if character in _LINE_BREAKS:
        return "\n"
    if character in f"\t{_JOINERS}{_VISIBLE_FORMATS}" or character >= "\U000e0000":
        return character
    if category == "Zs":
        return " "
    return "" if category in ("Cc", "Cf", "Cs") else character


def _joiner_if_needed(found: re.Match[str]) -> str:
    before = found.string[found.start() - 1 : found.start()]
    after = found.string[found.end() : found.end() + 1]
    in_word = any(low <= before <= high for low, high in _JOINING)
    in_emoji = after >= "\u2190" and any(low <= before <= high for low, high in _EMOJI)
    return found[0][0] if in_word or in_emoji else ""


registry.register(
    name="clean_text",
    toolset="text_processing",
    schema={
        "name": "clean_text",
        "description": (
            "Clean up a text. This removes control characters, colour codes and zero-width characters, normalises "
            "Unicode, and tidies whitespace."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "text": {"type": "string", "description": "The text to clean."},
                "form": {
                    "type": "string",
                    "enum": ["NFC", "NFKC", "NFD", "NFKD"],
                    "default": "NFC",
                    "description": "NFKC also turns ligatures and full-width characters into plain ones.",
                },
                "whitespace": {
                    "type": "string",
                    "enum": ["collapse", "keep"],
                    "default": "collapse",
                    "description": "collapse leaves single spaces, and one blank line at most. Use keep for code.",
                },
            },
            "required": ["text"],
            "additionalProperties": False,
        },
    },
    handler=clean_text,
)
