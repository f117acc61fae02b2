"""Which networks train with their channels last."""

import pytest
import torch

from sos_ray.config import TrainSettings
from sos_ray.models import trainable
from sos_ray.models.examples import Instance
from tests.support.tools import RELEASED, box, picture


@pytest.mark.parametrize(("width", "expected"), [(4, False), (8, True)])
def test_too_narrow_a_network_keeps_the_plain_layout(width, expected):
    settings = TrainSettings(mmdet_config=RELEASED / "tiny.py", short_side=64, backbone=None)
    network = trainable.of(settings)
    config = network.config_for(settings, trainable.Facts())
    config["model"]["backbone"]["base_channels"] = width
    config["model"]["neck"]["in_channels"] = [width * 2**level for level in range(4)]
    trainee, layouts = network.build(config, torch.device("cpu"), None), []
    trainee.model.backbone.layer2.register_forward_pre_hook(
        lambda _, inputs: layouts.append(inputs[0].is_contiguous(memory_format=torch.channels_last))
    )
    sample = trainee.transform(picture(), [Instance((8, 8, 30, 24), False, box(8, 8, 30, 24))])
    trainee.losses(trainee.model, [sample])["loss"].backward()
    assert layouts == [expected]
