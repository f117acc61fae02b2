"""The small detector's own parts, each against a plain form of it."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torchvision.ops import roi_align

import sos_ray.models.mmdet  # noqa: F401  (before mmdet)

# isort: split
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask

from sos_ray import masks
from sos_ray.config import TrainSettings
from sos_ray.models import trainable
from sos_ray.models.examples import Instance
from sos_ray.models.mmdet.graph import pasted
from sos_ray.models.mmdet.small.backbone import STRIDES
from sos_ray.models.mmdet.small.optimizer import Muon
from sos_ray.models.mmdet.small.regions import RegionSampler
from sos_ray.models.mmdet.small.samples import Shrink, flipped, windowed
from tests.support.tools import SEEDS, box, picture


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


@settings(max_examples=20)
@given(SEEDS)
def test_a_window_keeps_pixels_tokens_boxes_and_masks_together(seed):
    torch.manual_seed(seed)
    size, rng = (320, 256), np.random.default_rng(seed)
    boxes = [(*rng.integers(0, 200, 2), *rng.integers(8, 56, 2)) for _ in range(6)]
    instances = [Instance(each, False, box(*each, size)) for each in boxes]
    sample = flipped(Shrink(size)(picture(0, size), instances))
    image = torch.from_numpy(sample["masks"].masks)[None].float()
    part, pixels, tokens = windowed(sample, image, torch.nn.functional.avg_pool2d(image, 16), 130)
    assert pixels.shape[2:] == (128, 128)
    assert torch.equal(tokens, torch.nn.functional.avg_pool2d(pixels, 16))
    shown = [each for each in pixels[0].numpy() if each.any()]
    assert np.array_equal(part["masks"].masks, np.reshape(shown, (-1, 128, 128)))
    around = masks.boxes([*map(masks.encode, shown)])
    around[:, 2:] += around[:, :2]
    assert part["boxes"][: len(shown)] * 128 == pytest.approx(around, abs=0.01)


@pytest.mark.slow
def test_a_window_without_an_object_reaches_every_weight(monkeypatch):
    """Or `DistributedDataParallel` would stop at the next step."""
    rules = TrainSettings(preset="dinov2", short_side=256)
    network = trainable.of(rules)
    config = network.config_for(rules, trainable.Facts()) | {"window": 64}
    trainee = network.build(config, torch.device("cpu"), None)
    sample = trainee.transform(picture(), [Instance((0, 0, 4, 4), False, box(0, 0, 4, 4))])
    monkeypatch.setattr(torch, "rand", lambda size: torch.full((size,) if size else (), 0.9))
    losses = trainee.losses(trainee.model, [sample])
    losses["loss"].backward()
    assert losses["loss_bbox"] == 0 < losses["loss"] < 100
    assert all(each.grad is not None for each in trainee.model.parameters() if each.requires_grad)


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "views"), [(6, 1), (30, 2)])
def test_a_short_schedule_computes_an_images_tokens_once(epochs, views, monkeypatch):
    rules = TrainSettings(preset="dinov2", short_side=64, batch_size=1, iterations=epochs)
    network, calls = trainable.of(rules), []
    trainee = network.build(network.config_for(rules, trainable.Facts()), torch.device("cpu"), None)
    tokens = trainee.model.backbone.tokens
    monkeypatch.setattr(trainee.model.backbone, "tokens", lambda x: calls.append(x) or tokens(x))
    sample = trainee.transform(picture(), [Instance((8, 8, 30, 24), False, box(8, 8, 30, 24))])
    torch.manual_seed(0)
    for _ in range(6):
        trainee.losses(trainee.model, [sample])
    assert len(calls) == views and trainee.one_off.ahead == 0
