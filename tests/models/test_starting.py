"""Starting from an MMDetection checkpoint."""

import contextlib
import os

import pytest
import torch

import sos_ray.models.mmdet  # noqa: F401  (before mmdet)

# isort: split
from mmengine.logging import HistoryBuffer

from sos_ray import InputError
from sos_ray.config import TrainSettings
from sos_ray.models.mmdet import configs
from sos_ray.models.mmdet.inference import built
from sos_ray.models.starting import start_from
from sos_ray.storage import Location
from tests.support.tools import RELEASED


def network(classes):
    tiny = TrainSettings(mmdet_config=RELEASED / "tiny.py", backbone=None)
    return built(configs.config_for(tiny, classes)["model"])


def checkpoint(file, model, **more):
    """As MMDetection's runner saves it."""
    meta = {"dataset_meta": {"classes": ("person", "cup", "fork")}}
    logs = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}}
    torch.save({"meta": meta, "state_dict": model.state_dict(), "message_hub": logs} | more, file)
    return Location.of(file)


def test_a_class_keeps_its_weights_and_a_new_one_gets_the_mean(tmp_path):
    old, new = network(3), network(2)
    start_from(new, checkpoint(tmp_path / "a.pth", old), ["spoon", "Cup"])
    assert torch.equal(new.backbone.conv1.weight, old.backbone.conv1.weight)
    before, after = (model.roi_head.bbox_head for model in (old, new))
    rows = before.fc_cls.weight
    assert torch.equal(after.fc_cls.weight, torch.stack([rows[:3].mean(0), rows[1], rows[3]]))
    assert torch.equal(after.fc_reg.bias[4:], before.fc_reg.bias[4:8])
    before, after = (model.roi_head.mask_head.conv_logits.weight for model in (old, new))
    assert torch.equal(after[1], before[1])


@pytest.mark.parametrize("function", [os.mkdir, open])
def test_a_checkpoint_runs_no_code(function, tmp_path):
    class Call:
        def __reduce__(self):
            return function, (str(tmp_path / "made"), *["w"] * (function is open))

    file = checkpoint(tmp_path / "a.pth", network(3), extra=Call())
    with contextlib.suppress(InputError):
        start_from(network(1), file, [])
    assert not (tmp_path / "made").exists()


def test_another_network_and_another_kind_of_file_are_named(tmp_path):
    with pytest.raises(InputError, match="another network"):
        start_from(network(1), checkpoint(tmp_path / "a.pth", torch.nn.Linear(2, 2)), [])
    (tmp_path / "b.pth").write_text("<html>")
    with pytest.raises(InputError, match="neither a model nor a checkpoint"):
        start_from(network(1), Location.of(tmp_path / "b.pth"), [])
