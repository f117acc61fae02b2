"""TIFF files that hold more than one ordinary picture: deep samples, many bands, or many pages."""

import io
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from sos_ray.errors import ImageError
from sos_ray.formats import samples

_MAX_BYTES = 4_000_000_000  # of samples, once unpacked
_THUMBNAIL_SIDE = 256
_PILLOWS_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)  # by their TIFF codes
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PLAIN_SAMPLES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a failed image has its own message


def decode(data: bytes, check_size: Callable[[int, int], None]) -> tuple[Image.Image, int] | None:
    """The picture as stored, and its EXIF orientation. None for a file that Pillow reads well."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        pages = _pictures(file)
        page = pages[0]
        check_size(page.imagewidth, page.imagelength)
        count = max(len(pages), page.imagedepth, (file.imagej_metadata or {}).get("images", 1))
        bands_apart = count == 3 and page.samplesperpixel == 1 and _has_channels(file)
        if count > 1 and not bands_apart:
            raise ImageError(f"it holds {count} pages: save each as an image of its own")
        if page is file.pages.first and count == 1 and _is_ordinary(page):
            return None
        if count * page.nbytes > _MAX_BYTES:
            raise ImageError(f"its samples pass the limit of {_MAX_BYTES // 10**9} GB")
        return _picture(pages), int(page.tags.valueof("Orientation", 1))


def header(data: bytes) -> tuple[tuple[int, int], int]:
    """The picture's width and height as stored, and its EXIF orientation."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = _pictures(file)[0]
        return (page.imagewidth, page.imagelength), int(page.tags.valueof("Orientation", 1))


def _pictures(file: tifffile.TiffFile) -> list[Any]:
    """The pages that are neither a smaller copy of the largest nor its transparency mask."""
    pages: list[Any] = [page.aspage() for page in file.pages]
    if not pages:
        raise ImageError("the file is damaged: it holds no picture")
    main = max(pages, key=lambda page: page.imagewidth * page.imagelength)

    def is_preview(page: Any) -> bool:
        scale = page.imagewidth / main.imagewidth
        same_shape = math.isclose(page.imagelength, scale * main.imagelength, abs_tol=2)
        sides = max(page.imagewidth, page.imagelength), max(main.imagewidth, main.imagelength)
        thumbnail = sides[0] <= min(_THUMBNAIL_SIDE, sides[1] / 4)
        return page.is_reduced or page.is_mask or thumbnail or (scale < 0.6 and same_shape)

    return [page for page in pages if page is main or not is_preview(page)]


def _has_channels(file: tifffile.TiffFile) -> bool:
    return file.series[0].axes == "CYX" and len(file.pages) >= 3


def _is_ordinary(page: Any) -> bool:
    if page.photometric not in _PLAIN_SAMPLES:
        return True  # a palette, CMYK or YCbCr
    file = page.parent
    if page.compression not in _PILLOWS_COMPRESSIONS or (file.is_bigtiff and file.byteorder == ">"):
        return False
    shallow = page.bitspersample <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    return shallow and not page.extrasamples and page.samplesperpixel in (1, 3) and (
        (page.samplesperpixel == 3) == (page.photometric == PHOTOMETRIC.RGB)
    )  # fmt: skip


def _picture(pages: list[Any]) -> Image.Image:
    page = pages[0]
    planes = [np.moveaxis(each.asarray(squeeze=False)[:, 0], 0, -1) for each in pages]
    bands = np.concatenate([each.reshape(*each.shape[:2], -1) for each in planes], 2)
    if page.photometric not in _PLAIN_SAMPLES and page.compression != tifffile.COMPRESSION.JPEG:
        raise ImageError("its main picture is neither grey nor RGB: save it as a plain TIFF")
    colours = bands.shape[2] - len(page.extrasamples)
    alphas = [colours + n for n, kind in enumerate(page.extrasamples) if kind in _ALPHAS]
    shown = [band for band in range(bands.shape[2]) if band not in alphas]
    if page.photometric == PHOTOMETRIC.RGB:
        shown = shown[:3]
    elif len(shown) not in (1, 3):
        alphas = []  # so that the refusal counts every band
        shown = list(range(bands.shape[2]))
    if len(chosen := shown + alphas[:1]) < bands.shape[2]:
        bands = bands[..., chosen]
    no_data = float(page.nodata) if "GDAL_NODATA" in page.tags else None
    image = samples.to_picture(bands, bool(alphas), no_data)
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return image.point(lambda value: 255 - value) if inverted else image
