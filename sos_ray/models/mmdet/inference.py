"""A trained detector on images in memory."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate
from PIL import Image

from sos_ray import masks
from sos_ray.compute import hardware
from sos_ray.compute.enlarge import enlarge, resizing
from sos_ray.compute.tensors import read_tensors
from sos_ray.config import PredictSettings
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.models.mmdet import configs
from sos_ray.models.mmdet.precision import speed_up
from sos_ray.models.mmdet.samples import Transform, register
from sos_ray.storage import Place
from sos_ray.store import model as model_folder
from sos_ray.table import Mask, MaskTable

# MMDetection holds all of an image's masks at full size, so a larger image is shrunk for it.
_MAX_SIDE = 2048
_MAX_ASPECT = 64


class Prepared(NamedTuple):
    sample: Any
    size: images.Size
    name: str | None


class Detector:
    """`Detector.load("model")("photo.jpg")` gives one image's detections, without Ray."""

    def __init__(self, model: Any, test_pipeline: list[dict[str, Any]]) -> None:
        self.model, self.transform = model, Transform(test_pipeline)
        _ = self.transform.pipeline  # built now: mmengine's registries are not for threads

    @classmethod
    def load(cls, model: Place, **values: Any) -> Self:
        """`values` are the `predict` settings."""
        settings, file = PredictSettings.of(values), model_folder.weights_file(model)
        config = configs.from_text(model_folder.describe(file, "mask-rcnn").config, file)
        limits = {"score_thr": settings.min_score, "max_per_img": settings.max_detections}
        for part in configs.parts(config["model"]):
            part.pop("init_cfg", None)
            if "score_thr" in part:
                part |= {key: value for key, value in limits.items() if value is not None}
        register()
        try:
            network = MODELS.build(ConfigDict(copy.deepcopy(config["model"])))
        except KeyError as error:
            raise InputError(f"{file} needs a class that is not imported: {error}") from error
        with file.local_copy() as path:
            network.load_state_dict(read_tensors(path))
        hardware.for_inference(network, device := hardware.choose_device(settings.device))
        speed_up(network, device, None)
        return cls(network, config["test_pipeline"])

    def __call__(self, image: images.Source) -> list[Mask]:
        """In falling score."""
        return list(self.table(image))

    def table(self, image: images.Source) -> MaskTable:
        return self.detect([self.prepare(images.from_source(image))])[0]

    def prepare(self, image: Image.Image, name: str | None = None) -> Prepared:
        """The part that needs no model. It may run in other threads, beside `detect`."""
        size = images.fitted(image.size, _MAX_SIDE) if max(image.size) > _MAX_SIDE else image.size
        width, height = (max(side, max(size) // _MAX_ASPECT) for side in size)  # no sliver vanishes
        sample = self.transform(image.resize((width, height), Image.Resampling.BILINEAR))
        return Prepared(sample, image.size, name)

    @torch.no_grad()
    def detect(self, batch: list[Prepared]) -> list[MaskTable]:
        outputs = self.model.test_step(pseudo_collate([image.sample for image in batch]))
        return [_table(out.pred_instances, each) for out, each in zip(outputs, batch, strict=True)]

    def process(self, batch: list[Prepared]) -> list[dict[str, Any]]:
        return [{"masks": found} for found in self.detect(batch)]


def _table(instances: Any, image: Prepared) -> MaskTable:
    rles = _rles(instances.masks, image.size) if len(instances) else []
    found = MaskTable.of(image.name, image.size, "detector", rles, instances.scores.tolist())
    order = np.argsort(-found.scores, kind="stable")
    return found.take(order[found.areas[order] > 0])


def _rles(bitmaps: torch.Tensor, size: images.Size) -> list[masks.Rle]:
    height, width = bitmaps.shape[1:]
    if (width, height) == size:
        return [masks.encode(mask.T) for mask in bitmaps.mT.contiguous().cpu().numpy()]
    rows = resizing((height, size[1]), device=bitmaps.device)
    columns = resizing((width, size[0]), device=bitmaps.device)
    return enlarge(bitmaps.to(torch.int8).mul_(2).sub_(1), rows, columns).rles()
