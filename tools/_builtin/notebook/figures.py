"""Turns a cell's matplotlib figures, tools' pictures, and values that can draw themselves into images."""

import binascii
import functools
import importlib
import io
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from hermes_sandbox.worker import current_call

_MOST = 20  # Model APIs refuse a request that has many more.
_LONGEST_SIDE = 2000  # pixels. They refuse larger images too, or shrink them.
_ROOM_FOR_TEXT = 512 * 1024


class Figures:
    def __init__(self) -> None:
        self._images: list[tuple[bytes, str]] = []  # each with its media type
        self._last: Any = None  # the figure that was drawn last
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, *_: object, **__: object) -> Any:
        """As pyplot or Pillow is imported, make its `show` hand the picture over, whichever back end is chosen."""
        # `Image.show` imports the second, and goes on to look for a program with a window.
        take_over = {"matplotlib.pyplot": self._take_over_pyplot, "PIL.ImageShow": self._take_over_pillow}.get(name)
        spec: Any = take_over and PathFinder.find_spec(name, path)
        if take_over and spec:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), take_over(module))
        return spec

    def _take_over_pyplot(self, pyplot: Any) -> None:
        manager = importlib.import_module("matplotlib.backend_bases").FigureManagerBase
        manager.show = lambda shown: self.collect(shown.canvas.figure)
        save_current, close_open = pyplot.savefig, pyplot.close

        @functools.wraps(save_current)
        def savefig(*arguments: Any, **keywords: Any) -> Any:
            """Showing a figure closes it, and a blank one would be saved."""
            save = self._last.savefig if self._last and not pyplot.get_fignums() else save_current
            return save(*arguments, **keywords)

        @functools.wraps(close_open)
        def close(*arguments: Any, **keywords: Any) -> None:
            self._last = None  # It would otherwise be saved in place of a later figure.
            close_open(*arguments, **keywords)

        pyplot.savefig, pyplot.close = savefig, close

    def _take_over_pillow(self, viewers: Any) -> None:
        viewers.show = lambda image, *_, **__: self.collect(image)

    def collect_open(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and hasattr(pyplot, "get_fignums"):  # Its import may have been interrupted.
            for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
                self.collect(figure)

    def collect(self, value: Any) -> None:
        """Keep its picture, if it has one."""
        figures, tools = sys.modules.get("matplotlib.figure"), sys.modules.get(f"{__package__}.tool_functions")
        pillow = sys.modules.get("PIL.Image")
        try:
            if figures and isinstance(value, figures.Figure):
                self._draw(value)
            elif pillow and isinstance(value, pillow.Image):
                smaller = value.copy()
                smaller.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
                self._keep(smaller._repr_png_() or smaller.convert("RGB")._repr_png_())  # PNG has no CMYK.
            elif tools and isinstance(value, tools.WithFiles):
                for image, media_type in value.images():
                    self._keep(image, media_type)
            elif hasattr(type(value), "_repr_png_"):
                match value._repr_png_():  # Jupyter lets it be in base64, and come with its size.
                    case bytes(image) | (bytes(image), _):
                        self._keep(image)
                    case str(text) | (str(text), _):
                        self._keep(binascii.a2b_base64(text))
        except Exception as error:
            print(f"[A figure can't be drawn. {type(error).__name__}: {error}]")

    def _draw(self, figure: Any) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
        if figure.axes or figure.images or figure.texts or figure.artists or figure.lines or figure.patches:
            image, dpi = io.BytesIO(), min(figure.dpi, _LONGEST_SIDE / max(figure.get_size_inches()))
            figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
            self._keep(image.getvalue())
            self._last = figure

    def _keep(self, image: bytes, media_type: str = "image/png") -> None:
        size = (len(image) + sum(len(kept) for kept, _ in self._images)) * 4 // 3
        if len(self._images) < _MOST and size + _ROOM_FOR_TEXT < (current_call.largest_result() or sys.maxsize):
            self._images.append((image, media_type))
            return
        path = f"figure-{os.urandom(3).hex()}.{media_type.removeprefix('image/')}"
        with open(path, "xb") as file:
            file.write(image)
        print(f"[The result has no room for another figure, so it is saved as {path}]")

    def take(self) -> list[Any]:
        if not self._images:
            return []
        from hermes_runner import File

        images, self._images = self._images, []
        return [File(image, mime_type=media_type) for image, media_type in images]
