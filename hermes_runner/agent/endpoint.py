"""Which model to talk to: flags first, then hermes.toml, then variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, urlsplit

from hermes_runner.config.settings import ModelSettings, Settings
from hermes_runner.errors import ConfigError

_OPENAI = "https://api.openai.com/v1"
_ROUTE = "/chat/completions"

HOW_TO_SET_UP = """\
Name an OpenAI-compatible server, and a model that can call tools:
  Ollama     --base-url http://localhost:11434/v1 --model qwen3  (after: OLLAMA_CONTEXT_LENGTH=64000 ollama serve,
             since its default context is small, and it silently cuts what doesn't fit)
  llama.cpp  --base-url http://localhost:8080/v1  (after: llama-server --jinja -m MODEL.gguf)
  OpenAI     --model NAME, with OPENAI_API_KEY set
To keep the choice, set base_url and name under [model] in hermes.toml, or OPENAI_BASE_URL and OPENAI_MODEL.
To call a tool with no model, use --call NAME --args JSON."""


@dataclass(frozen=True)
class Endpoint:
    url: SplitResult = field(repr=False)
    model: str | None  # a server with one model needs no name
    key: str | None = field(repr=False)
    key_variable: str
    options: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        """The URL, without the parts that can hold credentials."""
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path.removesuffix(_ROUTE)}"


def find(settings: Settings, model: str | None = None, base_url: str | None = None) -> Endpoint | None:
    """The model's endpoint, or None if no model is set up. Raises ConfigError if one is set up wrongly."""
    model = model or settings.model.name or settings.variable("OPENAI_MODEL") or None
    base_url = base_url or settings.model.base_url or settings.variable("OPENAI_BASE_URL")
    if not model and not base_url:
        return None
    key = _key(settings)
    if not base_url and not key:
        raise ConfigError(f"The model {model} has no server, and OPENAI_API_KEY is not set. {HOW_TO_SET_UP}")
    return Endpoint(
        _completions_url(base_url or _OPENAI), model, key, settings.model.api_key_env, settings.model.options
    )


def _key(settings: Settings) -> str | None:
    variable = settings.model.api_key_env
    key = (settings.variable(variable) or "").strip()
    if not key and variable != ModelSettings.api_key_env:
        raise ConfigError(  # The message omits the name, since a key may have been pasted there.
            f"{settings.file}: the variable that api_key_env names under [model] is not set. "
            "Set it in the environment or in the project's .env."
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} has characters that no API key has. Copy the key again.")
    return key or None


def _completions_url(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(path=url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE)
    except ValueError:
        pass
    raise ConfigError(
        "The model's base URL must look like http://localhost:11434/v1. "
        "Check --base-url, base_url under [model] in hermes.toml, and OPENAI_BASE_URL."
    )
