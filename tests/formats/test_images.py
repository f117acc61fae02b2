import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from sos_ray.errors import ImageError
from sos_ray.formats import images
from tests.support.tools import picture


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(data, size=None):
    return np.asarray(images.decode(data, size).image)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP"])
def test_lossless_formats_agree(kind):
    assert np.array_equal(pixels(saved(picture(), kind, lossless=True)), picture())


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "1"])
def test_modes_read_as_their_rgb(mode):
    image = picture().convert(mode)
    assert np.array_equal(pixels(saved(image, "TIFF")), image.convert("RGB"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("factor", [257, 16])
def test_deep_grey_is_scaled(kind, factor):
    grey = np.asarray(picture().convert("L"))
    deep = Image.fromarray(grey.astype(np.uint16) * factor)
    assert np.array_equal(pixels(saved(deep, kind))[..., 0], grey)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG", "WEBP"])
def test_exif_rotation_yields_to_the_annotated_size(kind):
    exif = Image.Exif()
    exif[274] = 6
    data, stored = saved(picture(), kind, exif=exif), pixels(saved(picture(), kind))
    assert np.array_equal(pixels(data), np.rot90(stored, -1))
    assert np.array_equal(pixels(data, (48, 64)), np.rot90(stored, -1))
    assert np.array_equal(pixels(data, (64, 48)), stored)


def png_header(width, height):
    body = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + body + struct.pack(">I", zlib.crc32(body))
    return b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT"


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "size", "cause"),
    [
        (b"", None, "empty"),
        (b"<html>", None, "not a readable"),
        (saved(picture(), "JPEG")[:700], None, "damaged"),
        (saved(picture()), (48, 64), "64 x 48, but the annotation file says 48 x 64"),
        (png_header(15_000, 15_000), None, "200 megapixels"),
        (png_header(90_000, 90_000), None, "200 megapixels"),
    ],
    ids=["empty", "text", "cut off", "size", "large", "huge"],
)
def test_failures_name_their_cause(data, size, cause):
    with pytest.raises(ImageError, match=cause):
        images.decode(data, size)
