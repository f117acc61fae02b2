import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from pycocotools import mask as reference
from torch.nn import functional as F

from sos_ray import masks
from sos_ray.compute import hardware
from sos_ray.compute.enlarge import enlarge, enlarge_patch, resizing
from sos_ray.patching import replaced
from tests.support.tools import SEEDS


@given(SEEDS)
def test_run_lengths_and_overlaps_are_pycocotools(seed):
    stack = np.asfortranarray(np.random.default_rng(seed).random((9, 7, 4)) < 0.4, np.uint8)
    ours, theirs = (
        [masks.encode(mask) for mask in stack.transpose(2, 0, 1)],
        reference.encode(stack),
    )
    assert [rle["counts"] for rle in ours] == [rle["counts"].decode() for rle in theirs]
    assert np.allclose(masks.iou(ours, ours), reference.iou(theirs, theirs, [0] * 4))


def assert_is_enlarged(rle, logits, height, width):
    plain = F.interpolate(logits[None, None], (height, width), mode="bilinear")[0, 0].numpy()
    assert ((masks.decode(rle) == (plain > 0)) | (np.abs(plain) < 1e-4)).all()


@given(SEEDS)
def test_enlarging_is_bilinear(seed):
    rng, cpu = np.random.default_rng(seed), torch.device("cpu")
    height, width = rng.integers(1, 90, 2).tolist()
    logits = torch.from_numpy(rng.normal(rng.normal(size=(5, 1, 1)), 1, (5, 8, 11))).float()
    logits[0], logits[3] = 1, -1
    axes = resizing((8, height), device=cpu), resizing((11, width), device=cpu)
    with replaced(vars(hardware), {"elements_at_once": lambda _: int(rng.choice([99, 999, 1e6]))}):
        rles = enlarge(logits, *axes).rles()
    for rle, plane in zip(rles, logits, strict=True):
        assert_is_enlarged(rle, plane, height, width)

    grid, patch = np.zeros((8, 11), bool), rng.random((3, 4)) < 0.7
    top, left = rng.integers(0, 6), rng.integers(0, 8)
    grid[top : top + 3, left : left + 4] = patch
    rle = enlarge_patch(patch, (top, left), grid.shape, (width, height))
    assert_is_enlarged(rle, torch.from_numpy(grid).float() - 0.5, height, width)


@pytest.mark.parametrize("size", [(700, 900), (3, 2), (1, 1), (1500, 17)])
def test_enlarging_in_two_steps_with_a_crop_between_as_sam_does(size):
    logits, cpu = torch.randn(1, 1, 64, 64, generator=torch.manual_seed(0)), torch.device("cpu")
    steps = zip((171, 256), size, strict=True)
    (rle,) = enlarge(logits[0], *(resizing((64, 256), step, device=cpu) for step in steps)).rles()
    assert_is_enlarged(rle, F.interpolate(logits, 256, mode="bilinear")[0, 0, :171], *size)


@given(SEEDS)
def test_a_masks_box_is_decoded_and_encoded_alone(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((300, 400), np.uint8)
    (top, bottom), (left, right) = (
        sorted(rng.integers(-60, n + 60, 2).clip(0)) for n in mask.shape
    )
    window = mask[top:bottom, left:right]
    window[:] = rng.random(window.shape) < rng.choice([0.02, 0.9, 1])
    x, y, inside = masks.decode_box(rle := masks.encode(mask))
    assert inside.sum() == mask.sum()
    assert np.array_equal(inside, mask[y : y + inside.shape[0], x : x + inside.shape[1]])
    assert masks.encode_box(x, y, inside, 300, 400) == rle


def test_a_small_mask_takes_little_memory_in_a_vast_image():
    rle = masks.to_rle(masks.rectangle([50_000, 50_000, 20, 20]), 60_000, 60_000)
    tracemalloc.start()
    left, top, inside = masks.decode_box(rle)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (left, top, inside.shape) == (50_000, 50_000, (20, 20)) and peak < 1e5
    assert inside.base.nbytes == 400  # and no view of the whole
