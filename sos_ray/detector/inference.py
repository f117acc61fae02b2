"""A trained detector on images in memory."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate
from PIL import Image

from sos_ray import hardware, masks
from sos_ray.config import PredictSettings
from sos_ray.detector import configs
from sos_ray.detector.precision import speed_up
from sos_ray.detector.samples import Transform, register
from sos_ray.enlarge import enlarge, resampling
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.formats import model as model_folder
from sos_ray.formats.storage import Place
from sos_ray.formats.tensors import read_tensors

# MMDetection holds all of an image's masks at full size, so a larger image is shrunk for it.
_MAX_SIDE = 2048
_MAX_ASPECT = 64


@dataclass(frozen=True)
class Detection:
    rle: masks.Rle  # at the image's own size
    score: float
    box: list[float]  # x, y, width and height, in pixels

    def array(self) -> np.ndarray:
        """(height, width) bool."""
        return masks.decode(self.rle).astype(bool)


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

    def __call__(self, image: images.Source) -> list[Detection]:
        """In falling score."""
        return self.detect([self.prepare(images.from_source(image))])[0]

    def prepare(self, image: Image.Image, name: str | None = None) -> tuple[Any, images.Size]:
        """The part that needs no model. It may run in other threads, beside `detect`."""
        size = images.fitted(image.size, _MAX_SIDE) if max(image.size) > _MAX_SIDE else image.size
        width, height = (max(side, max(size) // _MAX_ASPECT) for side in size)  # no sliver vanishes
        return self.transform(image.resize((width, height), Image.Resampling.BILINEAR)), image.size

    @torch.no_grad()
    def detect(self, batch: list[tuple[Any, images.Size]]) -> list[list[Detection]]:
        outputs = self.model.test_step(pseudo_collate([sample for sample, _ in batch]))
        return [
            _detections(output.pred_instances, size)
            for output, (_, size) in zip(outputs, batch, strict=True)
        ]

    def process(self, batch: list[tuple[Any, images.Size]]) -> list[dict[str, Any]]:
        """Each image's detections, as the fields of COCO results."""
        return [
            {"results": [{"score": d.score, "bbox": d.box, "segmentation": d.rle} for d in found]}
            for found in self.detect(batch)
        ]


def _detections(instances: Any, size: images.Size) -> list[Detection]:
    if not len(instances):
        return []
    bitmaps = instances.masks
    height, width = bitmaps.shape[1:]
    if (width, height) == size:
        rles = [masks.encode(mask.T) for mask in bitmaps.mT.contiguous().cpu().numpy()]
    else:
        to_rows = resampling((height, size[1]), device=bitmaps.device)
        to_columns = resampling((width, size[0]), device=bitmaps.device)
        rles = [enlarge(mask.float() - 0.5, to_rows, to_columns) for mask in bitmaps]
    found = zip(rles, instances.scores.tolist(), masks.boxes(rles).tolist(), strict=True)
    detections = [Detection(rle, score, box) for rle, score, box in found if box[2]]
    return sorted(detections, key=lambda detection: -detection.score)
