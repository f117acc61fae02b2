import numpy as np
import pytest
from hypothesis import given

import sos_ray
from sos_ray import masks
from sos_ray.curation.cleanup import cleaned
from tests.support.tools import SEEDS, load, make_pool, make_run


def drawn(*boxes, less=()):
    mask = np.zeros((48, 64), bool)
    for value, group in ((True, boxes), (False, less)):
        for x, y, width, height in group:
            mask[y : y + height, x : x + width] = value
    return masks.encode(mask)


BODY = 0, 0, 20, 20
SPECKLED = drawn(BODY, (60, 40, 2, 2), (22, 3, 1, 1), (52, 0, 7, 7), less=[(5, 5, 2, 2)])


def test_islands_and_pinholes_go():
    assert cleaned(SPECKLED) == drawn(BODY)


@pytest.mark.parametrize(
    "whole",
    [
        drawn(BODY, (44, 0, 20, 20)),
        drawn(BODY, (22, 0, 7, 7)),
        drawn(BODY, less=[(5, 5, 8, 8)]),
        drawn(BODY, less=[(0, 5, 1, 1)]),
        drawn(),
    ],
    ids=["two halves", "a near piece", "a ring", "a notch at the border", "nothing"],
)
def test_the_rest_stays(whole):
    assert cleaned(whole) == whole


@given(SEEDS)
def test_the_largest_piece_stays_and_the_box_never_grows(seed):
    mask = np.random.default_rng(seed).random((20, 30)) < 0.25
    mask[5:15, 5:15] = True
    after = cleaned(masks.encode(mask))
    assert masks.decode(after)[5:15, 5:15].all()
    assert (masks.boxes([after])[0, 2:] <= masks.boxes([masks.encode(mask)])[0, 2:]).all()


@pytest.mark.parametrize(
    ("preset", "values", "bbox"),
    [
        ("grid", {}, [0, 0, 20, 20]),
        ("ranked", {"min_objectness": 0}, [0, 0, 20, 20]),
        ("grid", {"clean": False}, [0, 0, 62, 42]),
        ("authors", {}, [0, 0, 62, 42]),
        ("paper", {}, [0, 0, 62, 42]),
    ],
)
def test_merge_cleans_all_but_the_papers_presets(preset, values, bbox, tmp_path):
    found = {"a.png": [SPECKLED | ({"features": [0] * 48} if preset == "ranked" else {})]}
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", found), found, preset=preset)
    sos_ray.merge(run, tmp_path / "out.json", **values)
    (written,) = load(tmp_path / "out.json")["annotations"]
    assert written["bbox"] == bbox and written["area"] == masks.areas([written["segmentation"]])[0]
