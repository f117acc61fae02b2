"""The one decoder that labeling, training, prediction and the report share."""

import io
import struct
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sos_ray.errors import ImageError
from sos_ray.formats.storage import Location, Place

MAX_PIXELS = 200_000_000
MAX_SIDE = 100_000
MAX_BYTES = 2_000_000_000

SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"})
UNREAD_SUFFIXES = frozenset(
    ".heic .heif .avif .jxl .jp2 .gif .psd .exr .hdr .dcm .ppm .pgm .pnm .tga .raw .dng .cr2 .cr3 "
    ".crw .nef .nrw .arw .srf .sr2 .orf .rw2 .raf .pef .srw .x3f".split()
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")

# Pillow's own guard warns from 89 megapixels and refuses from twice its figure.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS

Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # RGB, 8 bits
    upright: bool  # false where an EXIF rotation was left out to fit the annotation file


def read_bytes(file: Location) -> bytes:
    """A store that is away raises OSError: that is not the image's fault."""
    try:
        return file.read()
    except FileNotFoundError as error:
        raise ImageError("the file is missing") from error
    except PermissionError as error:
        raise ImageError("no permission to read the file") from error


def decode(data: bytes, size: Size | None = None) -> Picture:
    """Decode upright, as viewers show it, unless the annotated `size` fits only stored pixels."""
    if not data:
        raise ImageError("the file is empty")
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE} px a side"
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
            raise ImageError(too_large)
        turn = image.getexif().get(ExifTags.Base.Orientation, 1)
        image.info.pop("exif", None)  # or Pillow rewrites it, which fails on some cameras' tags
        ImageOps.exif_transpose(image, in_place=True)
        image = to_rgb(image)
    except Image.DecompressionBombError as error:
        raise ImageError(too_large) from error
    except UnidentifiedImageError as error:
        raise ImageError("not a readable JPEG, PNG, WebP, BMP or TIFF file") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise ImageError(f"the file is damaged: {error}") from error
    if size is None or size == image.size:
        return Picture(image, True)
    if turn in _TURN_BACK and size == image.size[::-1]:
        return Picture(image.transpose(_TURN_BACK[turn]), False)
    raise ImageError(size_mismatch(image.size, size))


# Pillow turns a TIFF as it loads it, so every format is turned first, and back where need be.
_TURN_BACK = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def size_mismatch(actual: Size, annotated: Size) -> str:
    return "the image is {} x {}, but the annotation file says {} x {}".format(*actual, *annotated)


def read(file: Location, size: Size | None = None) -> Image.Image:
    return decode(read_bytes(file), size).image


Source = Place | Image.Image | np.ndarray
"""A file, a Pillow image, or an array of shape (height, width) or (height, width, 3) in RGB."""


def from_source(source: Source) -> Image.Image:
    if isinstance(source, np.ndarray):
        if source.ndim not in (2, 3) or source.shape[2:] not in ((), (3,), (4,)) or not source.size:
            raise ImageError(f"an array of shape {source.shape} is not (height, width[, 3])")
        return to_rgb(Image.fromarray(source if source.dtype == np.uint8 else _to_8_bits(source)))
    if isinstance(source, Image.Image):
        return to_rgb(ImageOps.exif_transpose(source))
    file = Location.of(source)
    try:
        return decode(file.read_input()).image
    except ImageError as error:
        raise ImageError(f"{file}: {error}") from error


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB. Deep grey is scaled, not clipped. Transparency is dropped."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    elif image.mode == "P":
        image = image.convert("RGBA")
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(grey.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= min(0.0, values.min())
    peak = float(values.max())
    if grey.dtype.kind == "f" and peak <= 1:
        return np.rint(values * 255).astype(np.uint8)
    # Cameras put 10 to 14 bits into 16-bit files, which the full range would turn black.
    bits = max(8, int(peak).bit_length())
    if bits < 16 and not (values % 257).any():  # a dark picture, widened from 8 bits
        bits = 16
    return (values / 2 ** (bits - 8)).astype(np.uint8)


def fitted(size: Size, long_side: int) -> Size:
    """`size` scaled to `long_side`, rounded as SAM does."""
    scale = long_side / max(size)
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def fit(image: Image.Image, long_side: int) -> Image.Image:
    return image.resize(fitted(image.size, long_side), Image.Resampling.BILINEAR)
