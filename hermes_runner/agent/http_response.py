"""Parses an HTTP response into a model's message, or a refusal that may be worth another try. No I/O."""

import json
import math
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from hermes_runner import strict_json

_CONTEXT_FULL = re.compile(
    r"context[ _](length|size|window)|maximum context|prompt is too long"
    r"|input token count.{0,30} exceeds"  # Gemini
    r"|maximum prompt length"  # xAI
    r"|input is too long",  # Bedrock
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Choice:
    message: dict[str, Any]
    finish_reason: object


@dataclass(frozen=True)
class Refusal:
    what: str  # follows the server's name in a sentence
    reason: str  # in the server's own words
    passing: bool = False
    status: int = 0
    retry_after: float | None = None
    context_full: bool = False


def parse_response(response: httpx.Response) -> Choice | Refusal:
    body = _body(response)
    status = response.status_code
    if response.is_success:
        match body:
            case {"choices": [{"error": dict()} as failed, *_]}:  # a gateway's provider failed part-way
                body = failed
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                return Choice(message, choice.get("finish_reason"))
    what = f"answered HTTP {status}"
    reason = _reason(body) or response.text.strip() or response.reason_phrase
    if response.is_redirect:
        reason = f"it redirects to {response.headers.get('location')}"
    elif response.is_success:
        what += " with no reply from the model"
        match body:
            case {"error": {"code": int(code) | str(code)}} if re.fullmatch("[45][0-9][0-9]", str(code)):
                status = int(code)
    context_full = status != 429 and bool(_CONTEXT_FULL.search(response.text))  # some servers give this a 500
    hopeless = context_full or status == 501 or "insufficient_quota" in response.text
    passing = (status in (408, 429) or status >= 500) and not hopeless
    wait = _retry_after(response.headers.get("retry-after", "")) or _retry_delay(body)
    return Refusal(what, reason, passing, status, wait, context_full)


def _body(response: httpx.Response) -> object:
    try:
        return json.loads(response.content.decode("utf-8-sig", errors="replace"), **strict_json.VERBATIM)
    except (ValueError, RecursionError):
        return None


def _reason(body: object) -> str:
    match body:
        case {"error": {"message": str(text), "metadata": {"raw": str(providers_own)}}}:
            return f"{text}: {providers_own}"
        case {"error": {"message": str(text)} | str(text)} | [{"error": {"message": str(text)}}]:
            return text
        case {"message": str(text)} | {"detail": str(text)}:
            return text
    return ""


def _retry_after(header: str) -> float | None:
    """Parse Retry-After, which is a number of seconds or a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _retry_delay(body: object) -> float | None:
    """The delay that Gemini gives among an error's details, as a google.rpc.RetryInfo."""
    match body:
        case {"error": {"details": list(details)}} | [{"error": {"details": list(details)}}]:
            for detail in details:
                match detail:
                    case {"retryDelay": str(delay)}:
                        return _retry_after(delay.removesuffix("s"))
    return None
