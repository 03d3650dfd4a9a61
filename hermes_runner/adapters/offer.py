"""What the adapters share: a tool to offer to a framework, and its results in parts that a model can take."""

from dataclasses import dataclass
from typing import Any, Protocol

from hermes_runner.calls.caller import Caller
from hermes_runner.results.attachments import Attachment
from hermes_runner.results.outcome import Outcome, Pause
from hermes_runner.schemas.formats import in_format

Arguments = dict[str, Any] | str

SAVED_TERMS = "hermes_runner_terms"  # A framework's saved state has the terms of each pause under this key.

# The types that every API with vision takes. Another would fail the whole request, and with it the agent's run.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class ToolCaller(Protocol):
    """A runner or a session."""

    def definitions(self) -> list[dict[str, Any]]: ...

    def would_pause(self, name: str) -> bool: ...

    def outcome(self, name: str, arguments: Any, caller: Caller) -> Outcome: ...

    async def aoutcome(self, name: str, arguments: Any, caller: Caller) -> Outcome: ...


@dataclass(frozen=True)
class ToolReply:
    text: str  # includes a line for each image or other file
    images: list[Attachment]
    failed: bool
    files: list[dict[str, str]]  # These are for the application, as JSON, which every checkpointer can store.
    pause: Pause | None


@dataclass(frozen=True)
class OfferedTool:
    name: str
    description: str
    parameters: dict[str, Any]
    runner: ToolCaller
    shows_images: bool
    others_may_pause: bool

    def call(self, arguments: Arguments, caller: Caller) -> ToolReply:
        return self._reply(self.runner.outcome(self.name, arguments, caller))

    async def acall(self, arguments: Arguments, caller: Caller) -> ToolReply:
        return self._reply(await self.runner.aoutcome(self.name, arguments, caller))

    def _reply(self, outcome: Outcome) -> ToolReply:
        failed, parts = outcome.failed, outcome.parts
        lines, images = [], []
        for part in parts:
            if isinstance(part, str):
                lines.append(part)
            elif self.shows_images and not failed and part.is_image and part.media_type in _IMAGE_TYPES:
                lines.append(f"[an image ({part.media_type})]")
                images.append(part)
            else:
                lines.append(_as_text(part))
        attached = [part for part in parts if isinstance(part, Attachment)]
        files = [{"name": each.name, "mime_type": each.media_type, "base64": each.base64} for each in attached]
        return ToolReply("\n".join(lines), images, failed, files, outcome.pause)


def offers(runner: ToolCaller, shows_images: bool) -> list[OfferedTool]:
    tools = in_format(runner.definitions(), "responses")
    may_pause = any(runner.would_pause(each["name"]) for each in tools)
    return [
        OfferedTool(each["name"], each["description"], each["parameters"], runner, shows_images, may_pause)
        for each in tools
    ]


def _as_text(file: Attachment) -> str:
    described = f"a file, {file.name} ({file.media_type}, {len(file.data):,} bytes)"
    text = file.text
    return f"[{described}, which can't be shown here]" if text is None else f"[{described}:]\n{text}"
