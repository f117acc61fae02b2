"""The one rule from an image file's samples to the 8-bit picture that a viewer shows."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from PIL import Image, ImageStat

from sos_ray.errors import ImageError

_SAMPLES_JUDGED = 1 << 20
_FAR_BEYOND = 10_000  # widths of the picture's range, from which any value means "no data"
_LEAST_FILL = 0.25  # of a bit depth's range; a picture that fills less is stretched
_LEAST_LEVELS = 8  # a picture with fewer is a drawing, in which no value is an outlier
_NEARLY_WHITE = 200


def to_picture(samples: np.ndarray, has_alpha: bool, no_data: float | None = None) -> Image.Image:
    """RGB, from (height, width, bands) of any type. Alpha, if there is one, is the last band."""
    colours = samples[..., :-1] if has_alpha else samples
    if colours.shape[2] not in (1, 3):
        raise ImageError(
            f"it has {samples.shape[2]} bands, and does not say which three make a picture: "
            "save those as RGB"
        )
    if samples.dtype.kind not in "buif":
        raise ImageError(f"its samples are of type {samples.dtype}, which makes no picture")
    pixels = to_8_bits(colours, no_data)
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    if has_alpha:
        alpha = np.nan_to_num(samples[..., -1].astype(np.float32)).clip(0)
        image.putalpha(Image.fromarray((alpha * (255 / (alpha.max() or 1))).round().astype("u1")))
    return flattened(image)


def flattened(image: Image.Image) -> Image.Image:
    """RGB. What is transparent becomes white, or black where the drawing itself is white."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    if (extremes := alpha.getextrema())[0] or not extremes[1]:  # it cuts nothing out, or all
        return image.convert("RGB")
    light = ImageStat.Stat(image.convert("L"), alpha).mean[0] > _NEARLY_WHITE
    ground = Image.new("RGB", image.size, "black" if light else "white")
    ground.paste(image, mask=alpha)
    return ground


def to_8_bits(samples: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """uint8 of the same shape. All bands share one scale, so that colours stay as they are."""
    if samples.dtype == np.uint8:
        return samples
    black, white = _black_and_white(samples, no_data)
    pixels = np.empty(samples.shape, np.uint8)
    for rows, strip in _strips(samples, [no_data]):
        scaled = (np.nan_to_num(strip.clip(black, white), nan=black) - black) / (white - black)
        pixels[rows] = (256 * scaled).clip(0, 255)
    return pixels


def _strips(samples: np.ndarray, missing: list[float | None]) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows at a time, to bound the memory, as floats with NaN for the `missing` values."""
    count = max(2, _SAMPLES_JUDGED // samples[0].size)
    for first in range(0, len(samples), count):
        strip = samples[rows := slice(first, first + count)].astype(np.float64)
        strip[np.isin(strip, [value for value in missing if value is not None])] = np.nan
        yield rows, strip


def _black_and_white(samples: np.ndarray, no_data: float | None) -> tuple[float, float]:
    step = int(np.sqrt(samples.size / _SAMPLES_JUDGED)) + 1
    levels = np.unique(samples[::step, ::step]).astype(np.float64)
    levels = levels[np.isfinite(levels) & (levels != no_data)]
    if not len(levels):
        return 0, 1
    if samples.dtype == np.uint16 and levels[-1] and not (levels % 257).any():
        return 0, 2**16  # widened from 8 bits
    low, high = _range_in_use(samples, levels, no_data)
    # Floats run to 1 by custom, and cameras put 10 to 14 bits into 16-bit files.
    unit = samples.dtype.kind in "bf" and high <= 1
    full = 1 if unit else 2 ** max(8, int(high).bit_length())
    if low == high:
        return min(low, 0), full
    return (0, full) if low >= 0 and high - low >= _LEAST_FILL * full else (low, high)


def _range_in_use(
    samples: np.ndarray, levels: np.ndarray, no_data: float | None
) -> tuple[float, float]:
    """Less the values for "no data", and lone pixels further from the rest than that is wide.

    `levels` are the distinct values of some of the samples, in order.
    """
    if len(levels) < _LEAST_LEVELS:
        return levels[0], levels[-1]
    markers = _no_data_markers(levels, samples.dtype)
    low, high = np.inf, -np.inf
    for _, strip in _strips(samples, [no_data, *markers]):
        # What a block of 2 x 2 pixels reaches is part of the picture, however small an object.
        corners = strip[:-1, :-1], strip[:-1, 1:], strip[1:, :-1], strip[1:, 1:]
        least, most = reduce(np.minimum, corners), reduce(np.maximum, corners)
        low = most.min(initial=low, where=np.isfinite(most))
        high = least.max(initial=high, where=np.isfinite(least))
    levels = levels[~np.isin(levels, markers)]
    if not low < high:
        return levels[0], levels[-1]
    near = levels[(levels >= 2 * low - high) & (levels <= 2 * high - low)]
    return near.min(initial=low), near.max(initial=high)


def _no_data_markers(levels: np.ndarray, kind: np.dtype) -> list[float]:
    """Values such as -9999, 0 or the type's largest, where they lie far from all the others."""
    largest = np.iinfo(kind).max if kind.kind in "iu" else np.inf
    customary = (levels <= -999) & (levels % 1 == 0) | np.isin(levels, [0, 9999, 99999, largest])
    rest = levels[~customary][:-1]  # less the very last, which may be a marker of another kind
    if len(rest) < _LEAST_LEVELS // 2:
        return []
    distances = np.maximum(rest[0] - levels, levels - rest[-1]) / (rest[-1] - rest[0])
    return levels[(customary & (distances > 1)) | (distances > _FAR_BEYOND)].tolist()
