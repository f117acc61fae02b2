from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

from sos_ray import masks
from sos_ray.proposals.bottom_up.refinement import Segment, refine, walk
from sos_ray.proposals.bottom_up.resolution import r20, resolutions
from tests.support.tools import SEEDS, box

WHOLE, PART, DETAIL = (0, 0, 30, 30), (0, 0, 15, 15), (2, 2, 5, 5)


def tree(*levels, dropped=None):
    def shape(segments):
        return {tuple(masks.boxes([s.rle])[0].astype(int)): shape(s.children) for s in segments}

    return shape(refine(([Segment(box(*each)) for each in level] for level in levels), dropped))


def test_a_near_twin_replaces_a_segment_which_keeps_its_children():
    assert tree([WHOLE], [PART], [(0, 0, 30, 28)]) == {(0, 0, 30, 28): {PART: {}}}
    assert tree([WHOLE], [PART], [(0, 0, 15, 14)]) == {WHOLE: {(0, 0, 15, 14): {}}}


def test_an_overlap_of_just_085_makes_a_child():
    assert tree([(0, 0, 20, 20)], [(0, 0, 20, 17)]) == {(0, 0, 20, 20): {(0, 0, 20, 17): {}}}


def test_a_merging_error_is_discarded_at_any_depth():
    dropped = Counter()
    assert tree([PART], [WHOLE], dropped=dropped) == {PART: {}}
    assert tree([WHOLE], [DETAIL], [PART], dropped=dropped) == {WHOLE: {DETAIL: {}}}
    assert dropped == {"merging_error": 2}


def test_children_go_under_their_direct_parent():
    assert tree([WHOLE], [PART], [DETAIL]) == {WHOLE: {PART: {DETAIL: {}}}}


def test_what_no_root_holds_becomes_a_root():
    assert tree([PART], [(12, 12, 20, 20)]) == {PART: {}, (12, 12, 20, 20): {}}


def partition(rng, cells):
    y, x = np.indices((40, 40))
    centres = rng.random((cells, 2, 1, 1)) * 40
    nearest = np.hypot(x - centres[:, 0], y - centres[:, 1]).argmin(0)
    return [Segment(masks.encode(nearest == cell)) for cell in np.unique(nearest)]


@given(SEEDS)
def test_each_segment_is_placed_once_and_lies_in_its_parent(seed):
    rng, dropped = np.random.default_rng(seed), Counter()
    levels = [partition(rng, cells) for cells in (2, 5, 12, 30)]
    total = sum(map(len, levels))
    pairs = list(walk(refine(levels, dropped)))
    assert len({segment for segment, _ in pairs}) == len(pairs) == total - dropped.total()
    # Half of it lay in the parent when it was placed. Replacing either moves its outline a little.
    inside = [masks.iou([s.rle], [p.rle], [True])[0, 0] for s, p in pairs if p]
    assert min(inside) >= (0.5 if not dropped["duplicate"] else 0.2)


@given(SEEDS)
def test_the_same_level_again_changes_nothing(seed):
    levels = [partition(np.random.default_rng(seed), 6) for _ in range(3)]
    rles = [segment.rle for segment in levels[0]]
    assert [segment.rle for segment, _ in walk(refine(levels))] == rles


def stripes(width, side=600):
    return Image.fromarray(np.tile(np.arange(side) // width % 2 * 255, (side, 1)).astype(np.uint8))


def test_r20_of_one_edge():
    # 80% of the pixels lie within 240 px of the edge, and that must shrink to half of the field.
    assert r20(stripes(300), 128) == pytest.approx(600 * 64 / 240, rel=0.01)


def test_r20_keeps_its_bounds():
    assert r20(Image.new("RGB", (600, 600)), 128) == 128
    assert r20(stripes(4), 128) == 1800
    assert r20(stripes(4, 1500), 128) == 3000


def test_resolutions_grow_by_a_quarter():
    assert resolutions(stripes(4, 100), 128) == [128, 160, 200, 250]
