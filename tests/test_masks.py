import numpy as np
import torch
from hypothesis import given
from pycocotools import mask as reference
from torch.nn import functional as F

from sos_ray import masks
from sos_ray.enlarge import enlarge, enlarge_patch, resampling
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
    logits = torch.from_numpy(rng.normal(rng.normal(), 1, (8, 11))).float()
    rle = enlarge(logits, resampling((8, height), device=cpu), resampling((11, width), device=cpu))
    assert_is_enlarged(rle, logits, height, width)

    grid, patch = np.zeros((8, 11), bool), rng.random((3, 4)) < 0.7
    top, left = rng.integers(0, 6), rng.integers(0, 8)
    grid[top : top + 3, left : left + 4] = patch
    rle = enlarge_patch(patch, (top, left), grid.shape, (width, height))
    assert_is_enlarged(rle, torch.from_numpy(grid).float() - 0.5, height, width)


def test_enlarging_a_fine_mask():
    logits, cpu = torch.randn(300, 400, generator=torch.manual_seed(0)), torch.device("cpu")
    matrices = (resampling(step, device=cpu) for step in ((300, 700), (400, 900)))
    assert_is_enlarged(enlarge(logits, *matrices), logits, 700, 900)
