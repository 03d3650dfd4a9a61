"""Asks the model for its next message, and asks again after a failure that may pass."""

import asyncio
import json
import random
import re
from collections.abc import Callable
from typing import Any

import httpx

from hermes_runner import __version__
from hermes_runner.agent.endpoint import Endpoint
from hermes_runner.agent.http_response import Choice, Refusal, parse_response
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.results.presentation import well_formed
from hermes_sandbox.masking import mask

PATIENCE = 600.0  # a local model is silent for minutes while it loads, or reads a long prompt
_CONNECT_TIMEOUT = 15.0
_ATTEMPTS = 5
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 120.0
_REASON_ROOM = 1000
_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")  # OpenAI refuses them in a request with no tools


class ModelError(RunnerError):
    """The model gave no answer."""


class ContextFull(ModelError):
    """The conversation is longer than the model can read."""


class ModelClient:
    def __init__(self, endpoint: Endpoint, warn: Callable[[str], None], patience: float = PATIENCE) -> None:
        self._endpoint = endpoint
        self._warn = warn
        self._patience = patience
        self._reached = False  # until then, a failure to connect is a wrong address and not a restart
        headers = {"Content-Type": "application/json", "User-Agent": f"hermes-runner/{__version__}"}
        if endpoint.key:
            headers["Authorization"] = f"Bearer {endpoint.key}"
        is_local = endpoint.url.hostname in ("localhost", "127.0.0.1", "::1")
        try:
            self._url = httpx.URL(endpoint.url.geturl())
            self._http = httpx.AsyncClient(
                headers=headers,
                timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
                transport=httpx.AsyncHTTPTransport() if is_local else None,  # An explicit transport ignores HTTP_PROXY.
            )
        except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:
            advice = "Check the base URL, and any proxy or certificate variables."
            raise ConfigError(f"No connection to {endpoint} can be set up: {error}\n{advice}") from None

    async def complete(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> Choice:
        body = well_formed(json.dumps(self._request(messages, tools), ensure_ascii=False)).encode()
        attempt = 1
        while isinstance(result := await self._post(body), Refusal):
            pause = max(result.retry_after or 0, _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.75, 1))
            if not result.passing or attempt == _ATTEMPTS or pause > _LONGEST_PAUSE:
                kind = ContextFull if result.context_full else ModelError
                raise kind(f"{self._describe(result)}\n{self._advice(result, attempt)}".strip())
            attempt += 1
            self._warn(f"{self._describe(result)} (try {attempt} of {_ATTEMPTS} in {pause:.1f}s)")
            await asyncio.sleep(pause)
        return result

    async def close(self) -> None:
        await self._http.aclose()

    def _request(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> dict[str, Any]:
        fields = {"model": self._endpoint.model, "messages": messages, "tools": tools}
        request = {name: value for name, value in fields.items() if value}  # an empty `tools` is refused
        options = {
            name: value for name, value in self._endpoint.options.items() if tools or name not in _ONLY_WITH_TOOLS
        }
        return request | options

    async def _post(self, body: bytes) -> Choice | Refusal:
        try:
            # This bounds the whole request, since gateways send white space to look alive.
            async with asyncio.timeout(self._patience):
                response = await self._http.post(self._url, content=body)
        except TimeoutError:
            return Refusal("gave no reply", f"the wait ended after {self._patience:g}s")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Refusal("can't be reached", str(error) or "the connection timed out", passing=self._reached)
        except httpx.RequestError as error:
            self._reached = True
            return Refusal("dropped the connection", str(error) or type(error).__name__, passing=True)
        self._reached = True
        return parse_response(response)

    def _describe(self, refusal: Refusal) -> str:
        secrets = filter(None, (self._endpoint.key, self._endpoint.url.password))  # servers quote a key they refuse
        reason = " ".join(mask(refusal.reason, secrets).split())
        if len(reason) > _REASON_ROOM:
            reason = f"{reason[:_REASON_ROOM]}…"
        return f"{self._endpoint} {refusal.what}: {reason}"

    def _advice(self, refusal: Refusal, attempts: int) -> str:
        endpoint = self._endpoint
        if refusal.context_full:
            return "The model's context is full. Give it a larger one, fewer toolsets, or shorter results."
        wait = refusal.retry_after or 0
        if refusal.passing and wait > _LONGEST_PAUSE:
            return f"It asks for a wait of {wait:.0f}s. Try again then."
        if refusal.passing:
            return f"That was the last of {attempts} tries."
        if refusal.status in (401, 403):
            return f"Check the key in {endpoint.key_variable}." if endpoint.key else f"Set {endpoint.key_variable}."
        named = [name for name in endpoint.options if re.search(rf"\b{re.escape(name)}\b", refusal.reason)]
        if named:
            return f"Check {', '.join(named)} under [model.options] in hermes.toml."
        if "reasoning_effort" in refusal.reason:
            return 'Set it under [model.options] in hermes.toml, for example reasoning_effort = "none".'
        if not endpoint.model and "model" in refusal.reason.lower():
            return "Name a model with --model."
        if refusal.status in (404, 405) or 300 <= refusal.status < 400:
            return "Check the model's name, and the base URL, which usually ends in /v1."
        return "" if self._reached else "Check that the server is running, and the base URL."
