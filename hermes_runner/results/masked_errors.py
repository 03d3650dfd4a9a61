"""Keeps granted values out of the errors that tools word themselves."""

import base64
import json
import re
from collections.abc import Sequence

from hermes_runner.results.outcome import Outcome, dumps
from hermes_sandbox.masking import mask, masker_for

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
# These give an error or a log message its shape, ours or MCP's, which must outlast LOG_LEVEL=error or FORMAT=text.
_OWN_WORDS = frozenset(
    re.findall(
        r"\w+",
        "error code message data isError content structuredContent _meta resultType complete type text image audio "
        "resource resource_link blob mimeType name annotations audience user assistant priority "
        "level logger debug info notice warning critical alert emergency",
    )
)
_MAY_SAY_FAILED = re.compile(r'"(?:success|ok)"\s*:\s*false|[Ee]rror|ERROR|[Ff]ail|FAIL|[Ee]xception|[Tt]raceback')
_SAYS_FAILED = re.compile(r"(?i)\W{0,8}(an )?(\w* ?(error|exception|failed|failure)|traceback)\b")
_FILE_DATA = re.compile(r"(data:[\w.+/-]+;base64,)?[A-Za-z0-9+/]{1000,}={0,2}")
_DATA_URL = re.compile(r"(data:[\w.+/;=-]+;base64,)([A-Za-z0-9+/]*={0,2})")
_TOO_LONG_FOR_CHANCE = 8


def with_error_masked(outcome: Outcome, secrets: Sequence[str]) -> Outcome:
    """A result that reports an error often quotes a request, in any of its strings."""
    if not secrets or (outcome.own_error is None and not _reads_as_failure(outcome.result)):
        return outcome
    own_error = outcome.own_error and mask(outcome.own_error, secrets)
    return outcome._replace(result=with_strings_masked(outcome.result, secrets), own_error=own_error)


def _reads_as_failure(result: str) -> bool:
    """Tools have other ways to say so than an `error`. Those are still their results, but are masked as errors are."""
    if not _MAY_SAY_FAILED.search(result):
        return False
    fields = json.loads(result, parse_int=float)  # `int` refuses a very long number.
    if not isinstance(fields, dict):
        return isinstance(fields, str) and bool(_SAYS_FAILED.match(fields))
    return (
        any(fields.get(key) is False for key in ("success", "ok"))
        or any(fields.get(key) for key in ("errors", "error_message", "exception", "traceback"))
        or any(isinstance(text := fields.get(key), str) and _SAYS_FAILED.match(text) for key in ("result", "status"))
    )


def with_strings_masked(json_text: str, secrets: Sequence[str]) -> str:
    return _JSON_STRING.sub(lambda found: _masked(found[0], secrets), json_text)


def _masked(json_string: str, secrets: Sequence[str]) -> str:
    text = json.loads(json_string)
    if _FILE_DATA.fullmatch(text):  # A short value turns up there by chance, and masking it would damage the file.
        secrets = [each for each in secrets if len(each) >= _TOO_LONG_FOR_CHANCE]
    shown = text if text in _OWN_WORDS else mask(text, secrets)
    if shown == text:
        return json_string
    if (file := _DATA_URL.fullmatch(text)) and len(
        file[2]
    ) % 4 == 0:  # Asterisks are no base64, so the whole file would be lost.
        content, _ = masker_for(tuple(secrets)).split(base64.b64decode(file[2]), has_ended=True)
        shown = mask(file[1] + base64.b64encode(content).decode(), secrets)
    return dumps(shown)
