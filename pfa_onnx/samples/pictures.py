"""Dead-leaves pictures: discs that cover one another, with the edges and the spectrum of photographs."""

from collections.abc import Iterator

import numpy as np

from pfa_onnx.samples.inputs import Shape

OVERSAMPLE_TO = 96  # small pictures are drawn larger and reduced, as a camera would
MOST_DISCS = 1200
FINE_GRAIN = 3.0  # sensor noise, in grey levels


def dead_leaves(count: int, shape: Shape, random: np.random.Generator) -> Iterator[np.ndarray]:
    """`count` uint8 pictures of height x width x channels."""
    from PIL import Image, ImageDraw

    height, width, channels = shape
    zoom = -(-OVERSAMPLE_TO // min(height, width))
    size = np.array([width, height]) * zoom
    grain = random.standard_normal((2 * height, 2 * width, 1), np.float32)
    for _ in range(count):
        radii = _radii(size, zoom, random)
        centres = random.random((len(radii), 2)) * size
        colours = _colours(len(radii) + 1, random)
        canvas = Image.new("RGB", (width * zoom, height * zoom), tuple(colours.pop()))
        draw = ImageDraw.Draw(canvas)
        low, high = centres - radii[:, None], centres + radii[:, None]
        for box, colour in zip(np.hstack([low, high]).tolist(), colours):
            draw.ellipse(box, tuple(colour))
        picture = canvas.reduce(zoom).convert("RGB" if channels == 3 else "L")
        light = Image.fromarray(random.normal(1, 0.15, (4, 4)).astype(np.float32))
        shading = np.asarray(light.resize((width, height), Image.Resampling.BILINEAR))[..., None]
        top, left = random.integers((height, width))
        noise = grain[top : top + height, left : left + width] * np.float32(random.exponential(FINE_GRAIN))
        yield (np.asarray(picture).reshape(shape) * shading + noise).clip(0, 255).astype(np.uint8)


def _radii(size: np.ndarray, zoom: int, random: np.random.Generator) -> np.ndarray:
    """A density of 1/r³ gives every octave of sizes the same area, which is what makes photographs scale-free."""
    largest = 0.6 * size.min()
    smallest = max(zoom * 1.0, np.sqrt(size.prod()) / 100) * random.uniform(1, 3)
    mean_area = 2 * np.pi * smallest**2 * max(1, np.log(largest / smallest))
    count = int(np.clip(2 * size.prod() / mean_area, 8, MOST_DISCS))
    radii = (smallest**-2 - random.random(count) * (smallest**-2 - largest**-2)) ** -0.5
    return np.concatenate([random.uniform(0.3, 1, 6) * largest, radii])  # a few broad ones underneath, as ground


def _colours(count: int, random: np.random.Generator) -> list[list[int]]:
    """Shades of a few hues: in photographs, brightness varies far more than colour does."""
    hues = random.normal(0, random.uniform(8, 40), (6, 3)) + random.normal(0, 12, 3)
    brightness = random.normal(random.normal(118, 25), random.uniform(30, 70), (count, 1))
    return (brightness + hues[random.integers(6, size=count)]).clip(0, 255).astype(int).tolist()
