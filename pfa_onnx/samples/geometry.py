"""Bring an image to a model's size, pixel for pixel as the usual libraries do."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # width and height, as Pillow has them

FITS = ("crop", "stretch", "letterbox")
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "opencv")  # Pillow's, in its order, then ours
SLACK = 1e-6  # so that a whole number that division left a hair short is not rounded down


@dataclass(frozen=True)
class Geometry:
    """Resize to the model's size divided by `crop`, then take the middle, or pad."""

    fit: str = "stretch"  # or keep the aspect: "crop" covers that size, and "letterbox" lies within it
    crop: float = 1.0
    filter: str = "bilinear"
    round_margin: Callable[[float], int] = round  # torchvision's; Hugging Face rounds down
    longest: int | None = None  # the image keeps its aspect and is not cropped: its longer side is at most this

    def __str__(self) -> str:
        fit = "aspect kept" if self.longest else {"crop": "centre crop"}.get(self.fit, self.fit)
        return f"{fit}{f' ({self.crop:.3g} of the side)' * (self.crop != 1)}, {self.filter}"

    def apply(self, image: Image, size: Size, fill: int) -> Image:
        from PIL import Image

        resized = self._resized(image.size, size)
        size = resized if self.longest else size
        kept = min(resized[0], size[0]), min(resized[1], size[1])
        start = [self.round_margin((own - side) / 2) for own, side in zip(resized, kept)]
        # Only the part that is kept is computed: a thin image would otherwise grow huge.
        across, down = image.width / resized[0], image.height / resized[1]
        right, bottom = min((start[0] + kept[0]) * across, image.width), min((start[1] + kept[1]) * down, image.height)
        box = start[0] * across, start[1] * down, right, bottom
        if self.filter == "opencv":  # bilinear from the four nearest pixels: Pillow's resize would antialias
            part = image.transform(kept, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR)
        else:
            part = image.resize(kept, FILTERS.index(self.filter), box)
        canvas = Image.new(image.mode, size, fill)
        canvas.paste(part, ((size[0] - kept[0]) // 2, (size[1] - kept[1]) // 2))
        return canvas

    def _resized(self, own: Size, size: Size) -> Size:
        width, height = (math.floor(side / self.crop + SLACK) for side in size)
        zooms = width / own[0], height / own[1]
        if self.fit == "stretch":
            return width, height
        if self.fit == "letterbox":
            return max(1, round(own[0] * min(zooms))), max(1, round(own[1] * min(zooms)))
        zoom = min(max(zooms), (self.longest or math.inf) / max(own))
        whole = math.floor if zoom == max(zooms) and width == height else round
        return max(1, whole(own[0] * zoom + SLACK)), max(1, whole(own[1] * zoom + SLACK))
