"""The one decoder that labeling, training, prediction and the report share."""

import errno
import hashlib
import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pyarrow import NativeFile

from sos_ray.errors import ImageError
from sos_ray.formats import samples
from sos_ray.masks import MAX_PIXELS
from sos_ray.storage import Location, Place, refusal

MAX_SIDE = 100_000
MAX_BYTES = 2_000_000_000

SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"})
UNREAD_SUFFIXES = frozenset(
    ".heic .heif .avif .jxl .jp2 .gif .psd .exr .hdr .dcm .ppm .pgm .pnm .tga .raw .dng .cr2 .cr3 "
    ".crw .nef .nrw .arw .srf .sr2 .orf .rw2 .raf .pef .srw .x3f".split()
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24  # the byte of its header that gives the bits of a sample
_HEADER_BYTES = 1 << 17
_PNG_EXIF_MARKS = (b"eXIf", b"Raw profile type", b"XML:com.adobe.xmp")
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE} px a side"
# For each EXIF orientation, what makes the stored pixels upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNS_BACK = {5: _TURNS[5], 6: _TURNS[8], 7: _TURNS[7], 8: _TURNS[6]}

# Pillow's own guard warns from 89 megapixels and refuses from twice its figure.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Size = tuple[int, int]
"""Width and height in pixels."""

Again = Callable[[], Image.Image]
"""Gives an image anew, so that the pixels of many large ones need not wait in memory."""


@dataclass(frozen=True)
class Picture:
    image: Image.Image  # RGB, 8 bits
    upright: bool  # false where an EXIF rotation was left out to fit the annotation file
    converted: bool  # whether its samples were scaled or put on a ground, as few programs would


def read_bytes(file: Location, reader: Callable[[NativeFile], bytes] | None = None) -> bytes:
    """A store that is away raises OSError: that is not the image's fault."""
    try:
        return file.read_with(reader) if reader else file.read()
    except FileNotFoundError as error:
        raise ImageError("the file is missing") from error
    except OSError as error:
        if file.is_local and error.errno in (errno.EIO, errno.ELOOP):
            raise ImageError(f"the file cannot be read: {error}") from error
        if cause := refusal(error):
            raise ImageError(cause) from error
        raise


def digest(file: Location) -> str:
    return hashlib.sha256(read_bytes(file)).hexdigest()


def size(file: Location) -> Size:
    """The size that `decode` gives, from the file's header wherever that tells it."""
    with suppress(_NotInHeader):
        return _header_size(read_bytes(file, _start), is_whole=False)
    data = read_bytes(file)
    with suppress(_NotInHeader):
        return _header_size(data, is_whole=True)
    return decode(data).image.size


class _NotInHeader(Exception):
    pass


def _start(stream: NativeFile) -> bytes:
    """The file's start. Nothing for a PNG that may have EXIF data after its pixels."""
    start = stream.read(_HEADER_BYTES)
    if start.startswith(b"\x89PNG"):
        stream.seek(max(0, stream.size() - _HEADER_BYTES))
        end = stream.read()
        return b"" if any(mark in end for mark in _PNG_EXIF_MARKS) else start
    return start


def _header_size(data: bytes, is_whole: bool) -> Size:
    try:
        if is_whole and data.startswith(_TIFF_STARTS):
            from sos_ray.formats import tiff

            stored, orientation = tiff.header(data)
        else:
            image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "BMP"))
            # A PNG's own method decodes all of the pixels, to look behind them.
            exif = image.getexif() if is_whole else Image.Image.getexif(image)
            stored, orientation = image.size, exif.get(ExifTags.Base.Orientation, 1)
    except Exception as error:  # `decode` names the cause
        raise _NotInHeader from error
    return (stored[1], stored[0]) if orientation in _TURNS_BACK else stored


def decode(data: bytes, size: Size | None = None) -> Picture:
    """Decode upright, as viewers show it, unless the annotated `size` fits only stored pixels."""
    if not data:
        raise ImageError("the file is empty")
    try:
        image, orientation, converted = _upright(data)
    except (ImageError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise ImageError("not a readable JPEG, PNG, WebP, BMP or TIFF file") from error
    except Exception as error:  # a decoder can fail in any way on a damaged file
        raise ImageError(f"the file is damaged: {error or type(error).__name__}") from error
    if size is None or size == image.size:
        return Picture(image, True, converted)
    if orientation in _TURNS_BACK and size == image.size[::-1]:
        return Picture(image.transpose(_TURNS_BACK[orientation]), False, converted)
    raise ImageError(size_mismatch(image.size, size))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ImageError(_TOO_LARGE)


def _upright(data: bytes) -> tuple[Image.Image, int, bool]:
    """The picture in RGB, the EXIF orientation that turned it, and `Picture.converted`."""
    if data.startswith(_TIFF_STARTS):
        from sos_ray.formats import tiff

        if found := tiff.decode(data, _check_size):
            return _turned(*found), found[1], True
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    _check_size(*image.size)
    if image.format in ("PNG", "WEBP") and (frames := getattr(image, "n_frames", 1)) > 1:
        raise ImageError(f"it is an animation of {frames} frames: save each as an image of its own")
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.format == "PNG" and data[_PNG_DEPTH_AT] == 16:  # Pillow would drop the low 8 bits
        import imagecodecs

        return _turned(_from_array(imagecodecs.png_decode(data)), orientation), orientation, True
    image.load()  # which turns a TIFF, and no other format
    # An opened WebP needs its `info` for as long as it is used, and `_turned` clears that.
    rgb = _to_rgb(image.copy() if image.format == "WEBP" else image)
    converted = image.has_transparency_data and rgb.tobytes() != image.convert("RGB").tobytes()
    return rgb if image.format == "TIFF" else _turned(rgb, orientation), orientation, converted


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    image.info.clear()  # or whoever saves or turns it next would follow the orientation again
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def size_mismatch(actual: Size, annotated: Size) -> str:
    return "the image is {} x {}, but the annotation file says {} x {}".format(*actual, *annotated)


def read(file: Location, size: Size | None = None) -> Image.Image:
    return decode(read_bytes(file), size).image


def read_unchanged(file: Location, size: Size | None, sha256: str | None) -> Image.Image:
    """`sha256` is its digest when it was labeled, if that is known."""
    data = read_bytes(file)
    if sha256 not in (None, hashlib.sha256(data).hexdigest()):
        raise ImageError("the file has changed since it was labeled")
    return decode(data, size).image


Source = Place | Image.Image | np.ndarray
"""A file, a Pillow image, or an array of shape (height, width) or (height, width, 3) in RGB."""


def from_source(source: Source) -> Image.Image:
    if isinstance(source, np.ndarray):
        if source.ndim not in (2, 3) or source.shape[2:] not in ((), (3,), (4,)) or not source.size:
            raise ImageError(f"an array of shape {source.shape} is not (height, width[, 3])")
        return _from_array(source)
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    file = Location.of(source)
    try:
        return decode(file.read_input()).image
    except ImageError as error:
        raise ImageError(f"{file}: {error}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    bands = np.atleast_3d(array)
    return samples.to_picture(bands, has_alpha=bands.shape[2] in (2, 4))


def _to_rgb(image: Image.Image) -> Image.Image:
    deep = image.mode.startswith(("I", "F"))
    return _from_array(np.asarray(image)) if deep else samples.flattened(image)


def fitted(size: Size, long_side: int) -> Size:
    """`size` scaled to `long_side`, rounded as SAM does."""
    scale = long_side / max(size)
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def fit(image: Image.Image, long_side: int) -> Image.Image:
    return image.resize(fitted(image.size, long_side), Image.Resampling.BILINEAR)
