import numpy as np
import pytest
import torch
from hypothesis import given

import sos_ray.models.mmdet  # noqa: F401  (before mmdet)
from sos_ray import masks
from sos_ray.config import TrainSettings
from sos_ray.errors import InputError
from sos_ray.models.examples import Instance
from sos_ray.models.mmdet import configs
from sos_ray.models.mmdet.instances import BitmapMasks, BoxedMasks, Patch
from sos_ray.models.mmdet.training import DetectorTrainee
from tests.support.tools import SEEDS, box, picture, random_boxes


@given(SEEDS)
def test_boxed_masks_give_mmdetections_targets(seed):
    rng = np.random.default_rng(seed)
    full = np.stack([masks.decode(rle) for rle in random_boxes(rng, 3)])
    full &= rng.random(full.shape) < 0.8
    ours = BoxedMasks([Patch(*masks.decode_box(masks.encode(mask))) for mask in full], 48, 64)
    scale = int(rng.integers(64, 200))
    ours, theirs = (
        each.rescale((scale, scale)).flip().pad((208, 208))
        for each in (ours, BitmapMasks(full, 48, 64))
    )
    assert np.array_equal(ours.masks, theirs.masks)
    boxes = np.sort(rng.random((8, 2, 2), np.float32) * scale, 1).reshape(8, 4)
    arguments = boxes, (28, 28), rng.integers(3, size=8)
    targets = [each.crop_and_resize(*arguments).masks for each in (ours, theirs)]
    assert (targets[0] != targets[1]).mean() < 1e-3  # ties at a half


@pytest.fixture(scope="module")
def trainee():
    config = configs.config_for(TrainSettings(short_side=64, backbone=None))
    return DetectorTrainee(config, torch.device("cpu"), None)


def losses(trainee, segmentation):
    np.random.seed(0)
    torch.manual_seed(0)
    sample = trainee.transform(picture(), [Instance((8, 8, 30, 24), False, segmentation)])
    with torch.no_grad():
        return {
            name: float(value) for name, value in trainee.losses(trainee.model, [sample]).items()
        }


def test_rle_reaches_the_mask_loss_as_a_polygon_does(trainee):
    as_rle = losses(trainee, box(8, 8, 30, 24))["loss_mask"]
    assert as_rle == losses(trainee, masks.rectangle([8, 8, 30, 24]))["loss_mask"] > 0
    assert as_rle != losses(trainee, box(8, 8, 15, 24))["loss_mask"]


def test_a_box_alone_is_an_object_without_a_mask_loss(trainee):
    terms = losses(trainee, [])
    assert terms["loss_mask"] == 0
    assert terms["loss_bbox"] == losses(trainee, box(8, 8, 30, 24))["loss_bbox"] > 0


def test_preset_mask_rcnn_is_the_papers_schedule():
    from sos_ray.executor.training.job import Job

    settings = TrainSettings(preset="mask-rcnn")
    config, job = configs.config_for(settings), Job(settings, *[None] * 14)
    assert (config["optim_wrapper"]["optimizer"]["lr"], config["base_batch"]) == (0.02, 16)
    assert [side for _, side in config["train_pipeline"][0]["scales"]] == [*range(800, 639, -32)]
    rates = [job.rate(step) for step in (0, 1000, 59_999, 60_000, 80_000)]
    assert rates == pytest.approx([0.001, 1, 1, 0.1, 0.01])


def test_a_users_config_becomes_class_agnostic(tmp_path):
    base = "mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py"
    (file := tmp_path / "mine.py").write_text(f"_base_ = {base!r}")
    heads = configs.config_for(TrainSettings(mmdet_config=file))["model"]["roi_head"]
    assert [head["num_classes"] for head in heads["bbox_head"]] == [1, 1, 1]


@pytest.mark.parametrize("text", ["__import__('os')", "{'model': {'type': 'os.system'}}"])
def test_a_stored_config_runs_no_code(text):
    with pytest.raises(InputError):
        configs.from_text(text, "model")
