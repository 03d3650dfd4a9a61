"""What the adapters share: a tool to offer to a framework, and its results in parts that a model can take."""

from dataclasses import dataclass
from typing import Any, Protocol

from hermes_runner import strict_json
from hermes_runner.results import presentation
from hermes_runner.results.attachments import Attachment
from hermes_runner.schemas.formats import in_format

Arguments = dict[str, Any] | str

# The types that every API with vision takes. Another would fail the whole request, and with it the agent's run.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class ToolCaller(Protocol):
    """A runner or a session."""

    def definitions(self) -> list[dict[str, Any]]: ...

    def call(self, name: str, arguments: Arguments, /) -> str: ...

    async def acall(self, name: str, arguments: Arguments, /) -> str: ...


@dataclass(frozen=True)
class Reply:
    text: str  # with a line for each image or other file
    images: list[Attachment]
    failed: bool


@dataclass(frozen=True)
class Offer:
    name: str
    description: str
    parameters: dict[str, Any]
    runner: ToolCaller
    shows_images: bool

    def call(self, arguments: Arguments) -> Reply:
        return self._reply(self.runner.call(self.name, arguments))

    async def acall(self, arguments: Arguments) -> Reply:
        return self._reply(await self.runner.acall(self.name, arguments))

    def _reply(self, result: str) -> Reply:
        failed = bool(strict_json.error_member(result))
        lines, images = [], []
        for part in presentation.parts(result):
            if isinstance(part, str):
                lines.append(part)
            elif self.shows_images and not failed and part.is_image and part.media_type in _IMAGE_TYPES:
                lines.append(f"[an image ({part.media_type})]")
                images.append(part)
            else:
                lines.append(_as_text(part))
        return Reply("\n".join(lines), images, failed)


def offers(runner: ToolCaller, shows_images: bool) -> list[Offer]:
    return [
        Offer(each["name"], each["description"], each["parameters"], runner, shows_images)
        for each in in_format(runner.definitions(), "responses")
    ]


def _as_text(file: Attachment) -> str:
    described = f"a file, {file.name} ({file.media_type}, {len(file.data):,} bytes)"
    text = file.text
    return f"[{described}, which can't be shown here]" if text is None else f"[{described}:]\n{text}"
