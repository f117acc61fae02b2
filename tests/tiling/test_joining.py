"""Tiles, with a perfect segmenter: each grey level of a picture is one object."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sos_ray import masks
from sos_ray.errors import ImageError
from sos_ray.table import MaskTable
from sos_ray.tiling import grid, joining, need
from tests.support.tools import SEEDS, box, random_boxes

SIZE, SIDE = (400, 300), 128


def segmented(image, name=None):
    pixels = np.array(image)
    rles = [masks.encode(pixels == level) for level in np.unique(pixels) if level]
    return MaskTable.of(name, image.size, "sam", rles, np.full(len(rles), 0.9))


def joined(image, whole, blind=()):
    """The tiles that are `blind` find nothing."""
    tiles = [
        (window, segmented(image.crop(window).point(lambda v, n=n: v * (n not in blind))))
        for n, window in enumerate(grid.windows(image.size, SIDE))
    ]
    return joining.joined(whole, tiles, 0.8, Counter())


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(128, 1500))
def test_tiles_cover_the_image_and_overlap(width, height, side):
    windows = grid.windows((width, height), side)
    assert bool(windows) == (max(width, height) > side)
    assert {window.size for window in windows} <= {(min(side, width), min(side, height))}
    for axis, length in enumerate((width, height) if windows else ()):
        starts = sorted({window[axis] for window in windows})
        assert starts[0] == 0 and starts[-1] + min(side, length) == length
        assert np.diff(starts).max(initial=0) <= 0.8 * side + 1


def test_a_first_pass_calls_for_tiles_where_the_picture_is_dense():
    everyday = np.geomspace(0.01, 0.6, 60)
    assert need.side_after_first_pass(everyday, 30) is None
    assert need.side_after_first_pass(np.array([0.9, 0.02, 0.01]), 5) is None  # a bird in the sky
    dense = (everyday, 55), (everyday / 4, 30), (np.r_[0.9, [0.01] * 20], 5)
    assert [need.side_after_first_pass(*each) for each in dense] == [1024] * 3


def test_too_many_tiles_are_refused():
    with pytest.raises(ImageError, match="past the limit of 4096"):
        grid.windows((10_000, 10_000), 128)


@given(SEEDS)
def test_a_mask_goes_into_a_tile_and_back(seed):
    pixels = np.random.default_rng(seed).random((48, 64)) < 0.5
    window = grid.Window(10, 20, 50, 48)
    part = window.cut_out(masks.encode(pixels))
    assert (masks.decode(part) == pixels[20:, 10:50]).all()
    pixels[:20] = pixels[:, :10] = pixels[:, 50:] = False
    assert window.put_back(part, (64, 48)) == masks.encode(pixels)


@given(SEEDS, st.booleans())
def test_every_object_comes_out_once_and_whole(seed, whole_sees_them):
    rng, image = np.random.default_rng(seed), Image.new("L", SIZE)
    for level in range(1, 25):
        corner, alone = rng.integers(-10, SIZE), Image.new("1", SIZE)
        sides = rng.integers(14, 260 if level < 4 else 70, 2)
        ImageDraw.Draw(alone).ellipse([*corner, *corner + sides], fill=1)
        if not np.array(image)[np.array(alone)].any():
            image.paste(level, mask=alone)
    truth = segmented(image, "a.png")
    found = joined(image, truth if whole_sees_them else truth.take([]))
    assert sorted(found.counts) == sorted(truth.counts) and sorted(found.ids) == sorted(truth.ids)


def test_a_piece_that_no_tile_carries_on_is_dropped():
    image = Image.new("L", SIZE)
    image.paste(1, (20, 20, 180, 50))
    nothing = segmented(image).take([])
    assert joined(image, nothing).counts == [box(20, 20, 160, 30, SIZE)["counts"]]
    assert not len(joined(image, nothing, blind=[1]))


def test_a_speck_on_a_seam_does_not_cost_an_object():
    image = Image.new("L", SIZE)
    image.paste(1, (10, 10, 70, 70))
    image.putpixel((SIDE - 1, 5), 1)
    assert 3601 in joined(image, segmented(image).take([])).areas


@given(SEEDS)
def test_duplicates_go_in_blocks_as_they_do_at_once(seed):
    rles = random_boxes(np.random.default_rng(seed), 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_COMPARED_AT_ONCE", 7)
        assert masks.distinct(rles, 0.4) == masks.without_clashes(masks.iou(rles, rles) > 0.4)


@pytest.mark.parametrize(
    ("length", "long_side", "side"),
    [(30, 4032, 1024), (60, 10_000, 1536), (300, 4032, None), (8, 1400, None)],
)
def test_annotated_objects_call_for_tiles_where_they_would_vanish(length, long_side, side):
    boxes = np.tile([0, 0, length, length], (9, 1))
    assert need.side_for_objects(boxes, np.full(9, long_side)) == side
