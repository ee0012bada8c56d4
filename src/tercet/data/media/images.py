"""An image as a sequence of square patches, row by row."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps
from pydantic import BeforeValidator

from tercet.bounds import Width
from tercet.data.store import Array
from tercet.errors import InputError

ImageSize = Annotated[
    tuple[Width, Width], BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size)
]
"""Height and width."""

_LONGEST_SIDE, _SEEN_IMAGES = 224, 101


class Picture(NamedTuple):
    """An image as the model sees it, and its grid of patches."""

    png: bytes
    rows: int
    columns: int


@dataclass(frozen=True)
class Patches:
    rows: int
    columns: int
    size: int

    @classmethod
    def of(cls, image_size: Sequence[int] | None, size: int | None) -> Self:
        if image_size is None or size is None:
            raise InputError("task.image_size and task.patch_size are those of training, and cannot be null.")
        if image_size[0] % size or image_size[1] % size:
            raise InputError(f"task.patch_size={size} does not divide task.image_size={list(image_size)}. Change one.")
        return cls(image_size[0] // size, image_size[1] // size, size)

    @property
    def width(self) -> int:
        return 3 * self.size**2

    @property
    def count(self) -> int:
        return self.rows * self.columns

    def read(self, path: Path) -> Array:
        pixels = np.asarray(self._resized(path)).reshape(self.rows, self.size, self.columns, self.size, 3)
        return pixels.swapaxes(1, 2).reshape(self.count, self.width)

    def vectors(self, stored: Array) -> Array:
        return stored.astype(np.float32) / 127.5 - 1

    def picture(self, path: str) -> Picture:
        png = io.BytesIO()
        self._resized(Path(path).expanduser()).save(png, "png")
        return Picture(png.getvalue(), self.rows, self.columns)

    def _resized(self, path: Path) -> Image.Image:
        return read_image(path).resize((self.columns * self.size, self.rows * self.size), Image.Resampling.BILINEAR)


def read_image(path: Path) -> Image.Image:
    """In RGB, upright as a viewer shows it, and with white behind what is transparent."""
    try:
        with Image.open(path) as opened:
            if opened.mode == "F" or (opened.mode, opened.format) == ("I", "TIFF"):
                raise InputError(f"{path} has pixels with no set range. Save it with 8 or 16 unsigned bits.")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which converting would clip and not scale.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace it, or leave it out.") from None


def image_settings(paths: Sequence[str], chosen: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """Unless they are set: the usual size of the images, within a limit, and patches that suit it."""
    image_size, patch = (chosen.get(key) or inherited.get(key) for key in ("image_size", "patch_size"))
    sizes = [image_size] if image_size else [read_image(Path(path)).size[::-1] for path in paths[:_SEEN_IMAGES]]
    usual = np.median(sizes, axis=0)
    patch = patch or (4 if usual.max() < 24 else 8 if usual.max() <= 112 else 16)
    usual *= min(1, _LONGEST_SIDE / usual.max())
    image_size = image_size or [patch * max(1, round(side / patch)) for side in usual]
    Patches.of(image_size, patch)
    return {"image_size": list(image_size), "patch_size": patch}
