"""The small detector's own parts, each against a plain form of it."""

import io

import numpy as np
import torch
from hypothesis import given, settings
from torchvision.ops import roi_align

import sos_ray.models.mmdet  # noqa: F401  (before mmdet)

# isort: split
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask

from sos_ray import masks
from sos_ray.models.mmdet.graph import pasted
from sos_ray.models.mmdet.small.backbone import STRIDES
from sos_ray.models.mmdet.small.optimizer import Muon
from sos_ray.models.mmdet.small.regions import RegionSampler
from tests.support.tools import SEEDS


@settings(max_examples=10)
@given(SEEDS)
def test_regions_are_torchvisions(seed):
    torch.manual_seed(seed)
    levels = [torch.randn(1, 3, 320 // stride, 384 // stride) for stride in STRIDES]
    for level, stride in zip(levels, STRIDES, strict=True):
        corner = 20 + 20 * torch.rand(5, 2)
        sides = 7 * stride * (0.9 + 0.2 * torch.rand(5, 2))
        rois = torch.cat([torch.zeros(5, 1), corner, corner + sides], 1)
        expected = roi_align(level, rois, 7, 1 / stride, 1, aligned=True)
        torch.testing.assert_close(RegionSampler(7)(levels, rois), expected, atol=1e-4, rtol=0)


@given(SEEDS)
def test_pasting_is_mmdetections(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((28, 28), np.float32)
    box = np.sort(rng.random((2, 2)) * (90, 70), 0).flatten().astype(np.float32)
    tensors = torch.from_numpy(mask)[None, None], torch.from_numpy(box)[None]
    expected = _do_paste_mask(*tensors, 70, 90, skip_empty=False)[0][0].numpy()
    differs = masks.decode(pasted(mask, box.tolist(), (90, 70))) != (expected >= 0.5)
    assert np.allclose(expected[differs], 0.5, atol=1e-3)


def test_the_optimizer_goes_on_from_its_saved_state():
    def trained(steps, saved=None):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.Conv2d(16, 1, 1))
        parts, image = (model, Muon(model, 0.01, 0.05, in_bf16=False)), torch.randn(1, 3, 9, 9)
        for part, state in zip(parts, torch.load(saved) if saved else (), strict=False):
            part.load_state_dict(state)
        for _ in range(steps):
            (loss := (model(image) - 1).square().mean()).backward()
            parts[1].step(), parts[1].zero_grad()
        torch.save([part.state_dict() for part in parts], file := io.BytesIO())
        return loss.item(), io.BytesIO(file.getvalue())

    first, saved = trained(3)
    assert trained(9, saved)[0] == trained(12)[0] < first / 2
