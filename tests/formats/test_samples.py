"""Deep, float, many-band and transparent images show as viewers show them."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from PIL import Image

from sos_ray.errors import ImageError
from sos_ray.formats import images
from tests.support.tools import SEEDS, picture

RGB = np.array(picture())
RGB[-1, :2] = [[0], [255]]
GREY = RGB[..., 0]


def tiff(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in pages:
            usual = {"metadata": None, "photometric": "rgb" if page.ndim == 3 else "minisblack"}
            writer.write(page, **usual | options)
    return file.getvalue()


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def assert_shows(data, expected, within=1):
    """Apart from the first two rows, where the tests put odd values."""
    shown = np.asarray(images.decode(data).image).astype(int)
    assert np.abs(shown - np.atleast_3d(expected))[2:].max() <= within


@pytest.mark.parametrize("plain", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("hot", [False, True])
def test_bits_in_use(plain, bits, hot):
    deep = plain.astype(np.uint16) << bits - 8
    deep[0, 0] = 65535 * hot
    for data in (imagecodecs.png_encode(deep), tiff(deep, compression="lzw")):
        assert_shows(data, plain, 0)


@pytest.mark.parametrize("plain", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize(
    ("kind", "black", "white", "odd"),
    [
        ("f4", 0, 1, np.nan),
        ("f4", 0, 1.2, np.inf),
        ("f8", 0, 255, 0),
        ("f4", -1, 1, 0),
        ("f4", 100, 125, -9999),
        ("f4", 0, 1, -3.4e38),
        ("f4", 0, 1e-3, 1e6),
        ("i2", -1000, 3000, -32768),
        ("u2", 29000, 31000, 0),
        ("u4", 0, 2**24 - 1, 0),
    ],
)
def test_ranges_and_no_data(plain, kind, black, white, odd):
    values = (black + plain / 255 * (white - black)).astype(kind)
    values[:2] = odd
    assert_shows(tiff(values), plain)


def test_a_declared_no_data_value_and_several_hot_pixels():
    values = GREY.astype(np.float32) / 10 + 100
    values[:2] = 90
    assert_shows(tiff(values, extratags=[(42113, "s", 0, "90", True)]), GREY)
    deep = GREY.astype(np.uint16) * 16
    deep[0, :3] = 20_000, 40_000, 60_000
    assert_shows(tiff(deep), GREY)


def test_small_bright_objects_are_no_hot_pixels():
    field = np.random.default_rng(0).normal(100, 5, (1024, 1024)).astype(np.uint16)
    field[100:104, 100:104], field[100:104, 104:108], field[7, 7] = 500, 3000, 40_000
    shown = np.asarray(images.decode(tiff(field)).image)[..., 0]
    assert (np.median(shown), shown[101, 101], shown[101, 105]) == (6, 31, 187)


def test_two_markers_of_no_data_and_a_row_of_telemetry():
    heights = GREY.astype(np.float32) * 4 + 2000
    heights[0, :32], heights[1, :32], heights[:2, 32:] = -9999, -9999, -32768
    assert_shows(tiff(heights), GREY)
    thermal = GREY.astype(np.uint16) * 4 + 29_000
    thermal[0] = np.arange(64) * 400
    assert_shows(tiff(thermal), GREY)


def test_a_fourth_band_that_cuts_nothing_out_is_no_transparency():
    four = np.dstack([RGB, GREY // 3 + 60])
    assert_shows(tiff(four, extrasamples=[2]), RGB, 0)
    assert_shows(saved(Image.fromarray(four), "PNG"), RGB, 0)


@pytest.mark.parametrize("compression", ["png", "lerc", "zstd"])
def test_newer_compressions(compression):
    assert_shows(tiff(RGB, compression=compression), RGB, 0)


def test_a_dark_picture_that_was_widened_stays_dark():
    assert_shows(tiff((GREY // 20).astype(np.uint16) * 257), GREY // 20, 0)


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
def test_bands(kind):
    values = (RGB * {"u1": 1, "u2": np.uint16(257), "f4": 1 / 255}[kind]).astype(kind)
    planes, five = np.moveaxis(values, 2, 0), np.dstack([values, values[..., :2]])
    for photometric in ("rgb", "minisblack"):
        assert_shows(tiff(values, photometric=photometric, planarconfig="contig"), RGB)
        assert_shows(tiff(planes, photometric=photometric, planarconfig="separate"), RGB)
    assert_shows(tiff(planes, photometric="minisblack", metadata={"axes": "CYX"}), RGB)
    assert_shows(tiff(five, photometric="rgb", planarconfig="contig", extrasamples=[0, 0]), RGB)
    with pytest.raises(ImageError, match="5 bands"):
        images.decode(tiff(five, photometric="minisblack", planarconfig="contig"))


def test_a_deep_tiff_follows_its_orientation():
    data = tiff(RGB.astype(np.uint16) * 16, extratags=[(274, "H", 1, 6, True)])
    assert_shows(data, np.rot90(RGB, -1))
    assert np.array_equal(images.decode(data, (64, 48)).image, RGB)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_is_visible(kind, ink):
    drawn = GREY > 128
    image = Image.new("RGB", (64, 48), (ink,) * 3)
    image.putalpha(Image.fromarray(drawn))
    assert_shows(saved(image, kind, lossless=True), np.where(drawn, ink, 255 - ink))


def test_pages_are_not_passed_over_but_pyramids_are_one_picture():
    with pytest.raises(ImageError, match="3 pages"):
        images.decode(tiff(GREY, GREY, GREY))
    with pytest.raises(ImageError, match="2 frames"):
        images.decode(saved(picture(), "PNG", save_all=True, append_images=[picture(1)]))
    assert_shows(tiff(RGB, RGB[::2, ::2], RGB[::4, ::4]), RGB)
    assert_shows(tiff(RGB[::4, ::4], RGB), RGB)
    assert_shows(tiff(RGB, RGB[:12, :12]), RGB)
    with pytest.raises(ImageError, match="2 pages"):
        images.decode(tiff(RGB, RGB[:34, :45]))


def test_arrays_go_by_the_same_rule():
    assert np.array_equal(images.from_source(RGB.astype(np.uint16) * 16), RGB)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(SEEDS)
def test_a_damaged_file_is_a_picture_or_a_failed_image(seed):
    rng = np.random.default_rng(seed)
    deep = RGB.astype(np.uint16)
    for clean in (tiff(RGB), tiff(deep, compression="zlib"), imagecodecs.png_encode(deep)):
        data = bytearray(clean)
        for at in rng.integers(4, 250, 3):
            data[at] = rng.integers(256)
        try:
            assert images.decode(bytes(data)).image.mode == "RGB"
        except ImageError as error:
            assert str(error)
