"""What happens to a radiograph on its way to a reader, and must not change its grade."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
Change = Callable[[Image], Image]
MIRROR = "mirror image"


def lettered(
    image: Image,
    text: str,
    place: tuple[float, float],
    height: float,
    level: float,
    weight: float = 0.15,
    font: int = cv2.FONT_HERSHEY_SIMPLEX,
) -> Image:
    """Burns in text of grey `level`. `height` is a share of the picture's shorter side.

    `place` runs from (0, 0), in the top left corner, to (1, 1). `weight` is a share of `height`.
    """
    pixels = max(4, round(height * min(image.shape)))
    stroke = max(1, round(weight * pixels))
    scale = cv2.getFontScaleFromHeight(font, pixels, stroke)
    (wide, high), _ = cv2.getTextSize(text, font, scale, stroke)
    x, y = place[0] * (image.shape[1] - wide), high + place[1] * (image.shape[0] - high)
    ink = np.zeros(image.shape, np.uint8)
    cv2.putText(ink, text, (round(x), round(y)), font, scale, 255, stroke, cv2.LINE_AA)
    return np.asarray(image + (level - image) * ink / 255, np.float32)


def tilted(image: Image, degrees: float, outside: float | None = None) -> Image:
    """The corners get the grey `outside`, or else go on as the picture's edge does."""
    height, width = image.shape
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    turned = cv2.warpAffine(
        image, turn, (width, height), None, cv2.INTER_CUBIC, border, float(outside or 0)
    )
    darkest = min(float(image.min()), np.inf if outside is None else outside)
    return np.asarray(turned.clip(darkest, image.max()), np.float32)


def as_jpeg(image: Image, quality: int) -> Image:
    """As saved in 8 bits. A picture that has more is first stretched over them."""
    if image.min() < 0 or not 1 < image.max() <= 255:
        image = (image - image.min()) * (255 / max(float(np.ptp(image)), 1e-12))
    _, saved = cv2.imencode(
        ".jpg", np.rint(image).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )
    return np.asarray(cv2.imdecode(saved, cv2.IMREAD_GRAYSCALE), np.float32)


def _white(image: Image) -> float:
    """An 8-bit picture's white, or any other's brightest grey."""
    return 255.0 if 1 < (brightest := float(image.max())) <= 255 else brightest


CHANGES: dict[str, Change] = {
    "side marker": lambda image: lettered(image, "L", (0.04, 0.35), 0.14, _white(image)),
    "text": lambda image: lettered(image, "AP STANDING", (0.04, 0.8), 0.05, _white(image)),
    "white border": lambda image: np.pad(
        image, round(0.08 * min(image.shape)), constant_values=_white(image)
    ),
    "JPEG at quality 75": lambda image: as_jpeg(image, 75),
    "tilt of 7°": lambda image: tilted(image, 7, float(image.min())),
    MIRROR: lambda image: np.ascontiguousarray(image[:, ::-1]),
}
