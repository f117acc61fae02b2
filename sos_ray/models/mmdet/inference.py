"""A trained detector on images in memory."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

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
from sos_ray.config.train import DETECTORS
from sos_ray.errors import InputError
from sos_ray.formats import images
from sos_ray.formats.classes import Category
from sos_ray.models.mmdet import configs
from sos_ray.models.mmdet.graph import pasted
from sos_ray.models.mmdet.precision import speed_up
from sos_ray.models.mmdet.samples import Transform, register
from sos_ray.models.mmdet.small.graph import SmallGraph, input_pixels
from sos_ray.models.mmdet.stock_graph import MAX_SIDE
from sos_ray.storage import Place
from sos_ray.store import model as model_folder
from sos_ray.table import Mask, MaskTable
from sos_ray.tiling import grid, joining

_MAX_ASPECT = 64
_SAME_OBJECT = 0.5  # IoU, between the detections of two tiles

Pipeline = list[dict[str, Any]]


def built(model: dict[str, Any], custom_imports: Any = None) -> Any:
    register(custom_imports)
    return MODELS.build(ConfigDict(copy.deepcopy(model)))


def scale_of(pipeline: Pipeline) -> Sequence[int]:
    return pipeline[0]["scale"]


class Stored(NamedTuple):
    """A model folder's network, on the CPU."""

    network: Any
    test_pipeline: Pipeline
    classes: list[Category]
    tile: int | None  # the side of the tiles that it takes

    @staticmethod
    def load(model: Place, settings: PredictSettings) -> "Stored":
        file = model_folder.weights_file(model)
        description = model_folder.describe(file, *DETECTORS)
        config = configs.from_text(description.config, file)
        limits = {"score_thr": settings.min_score, "max_per_img": settings.max_detections}
        for part in configs.parts(config["model"]):
            part.pop("init_cfg", None)
            if "score_thr" in part:
                part |= {key: value for key, value in limits.items() if value is not None}
        try:
            network = built(config["model"])
        except KeyError as error:
            raise InputError(f"{file} needs a class that is not imported: {error}") from error
        with file.local_copy() as path:
            network.load_state_dict(read_tensors(path))
        tile = description.settings.get("tile") if settings.tile == "auto" else settings.tile
        side = tile if isinstance(tile, int) else None
        return Stored(network, config["test_pipeline"], description.classes, side)


class Prepared(NamedTuple):
    sample: Any
    size: images.Size
    name: str | None
    again: images.Again


class Detector:
    """`Detector.load("model")("photo.jpg")` gives one image's detections, without Ray."""

    def __init__(self, model: Any, class_names: Sequence[str]) -> None:
        self.model, self.class_names = model, list(class_names)
        self.tile: int | None = None  # the side of the tiles that a larger image is cut into
        self.most: int | None = None  # detections in such an image

    @staticmethod
    def load(model: Place, **values: Any) -> "Detector":
        """`values` are the `predict` settings."""
        settings = PredictSettings.of(values)
        network, test_pipeline, classes, tile = Stored.load(model, settings)
        hardware.for_inference(network, device := hardware.choose_device(settings.device))
        speed_up(network, device, None)
        kind = SmallDetector if SmallGraph.fits(network) else StockDetector
        detector = kind(network, test_pipeline, [each.name for each in classes])
        detector.tile, detector.most = tile, settings.max_detections
        return detector

    def __call__(self, image: images.Source) -> list[Mask]:
        """In falling score."""
        return list(self.table(image))

    def table(self, image: images.Source) -> MaskTable:
        return self.detect([self.prepare(images.from_source(image))])[0]

    def prepare(
        self, image: Image.Image, name: str | None = None, again: images.Again | None = None
    ) -> Prepared:
        """The part that needs no model. It may run in other threads, beside `detect`."""
        return Prepared(self._sample(image), image.size, name, again or (lambda: image))

    def detect(self, batch: list[Prepared]) -> list[MaskTable]:
        pairs = zip(batch, self._detect(batch), strict=True)
        return [self._with_tiles(image, whole, len(batch)) for image, whole in pairs]

    def _with_tiles(self, image: Prepared, whole: MaskTable, at_once: int) -> MaskTable:
        if not (windows := grid.windows(image.size, self.tile)):
            return whole
        batches = grid.crops(image.again(), windows, at_once)
        found = [each for some in batches for each in self._detect([*map(self.prepare, some)])]
        table = joining.joined(whole, [*zip(windows, found, strict=True)], _SAME_OBJECT, Counter())
        return table.take(np.arange(len(table))[: self.most])

    def _sample(self, image: Image.Image) -> Any:
        raise NotImplementedError

    def _detect(self, batch: list[Prepared]) -> list[MaskTable]:
        """Each picture as a whole."""
        raise NotImplementedError

    def process(self, batch: list[Prepared]) -> list[dict[str, Any]]:
        return [{"masks": found} for found in self.detect(batch)]

    def _table(self, image: Prepared, rles: list[masks.Rle], found: Any) -> MaskTable:
        """`found` has `scores` and `labels`."""
        names = None
        if self.class_names:
            names = np.array(self.class_names, object)[found.labels.cpu().numpy()]
        scores = found.scores.tolist()
        table = MaskTable.of(image.name, image.size, "detector", rles, scores, class_names=names)
        order = np.argsort(-table.scores, kind="stable")
        return table.take(order[table.areas[order] > 0])


class SmallDetector(Detector):
    """Of the `dinov2` preset."""

    def __init__(self, model: Any, test_pipeline: Pipeline, class_names: Sequence[str]) -> None:
        super().__init__(model, class_names)
        self.graph = SmallGraph(model, scale_of(test_pipeline))
        self.device = next(model.parameters()).device

    def _sample(self, image: Image.Image) -> Any:
        return input_pixels(image, self.graph.scale)

    def _detect(self, batch: list[Prepared]) -> list[MaskTable]:
        return [*map(self._detect_one, batch)]

    @torch.no_grad()
    def _detect_one(self, image: Prepared) -> MaskTable:
        found = self.graph.detect(hardware.upload(image.sample, self.device))
        growth = np.tile(np.divide(image.size, image.sample.shape[1::-1]), 2)
        pairs = zip(found.masks.cpu().numpy(), found.boxes.cpu().numpy() * growth, strict=True)
        return self._table(image, [pasted(m, box.tolist(), image.size) for m, box in pairs], found)


class StockDetector(Detector):
    """Of any MMDetection config."""

    def __init__(self, model: Any, test_pipeline: Pipeline, class_names: Sequence[str]) -> None:
        super().__init__(model, class_names)
        self.transform = Transform(test_pipeline)
        _ = self.transform.pipeline  # built now: mmengine's registries are not for threads

    def _sample(self, image: Image.Image) -> Any:
        size = images.fitted(image.size, MAX_SIDE) if max(image.size) > MAX_SIDE else image.size
        width, height = (max(side, max(size) // _MAX_ASPECT) for side in size)  # no sliver vanishes
        return self.transform(image.resize((width, height), Image.Resampling.BILINEAR))

    @torch.no_grad()
    def _detect(self, batch: list[Prepared]) -> list[MaskTable]:
        outputs = self.model.test_step(pseudo_collate([image.sample for image in batch]))
        return [
            self._table(image, _rles(found.masks, image.size) if len(found) else [], found)
            for image, found in zip(batch, (out.pred_instances for out in outputs), strict=True)
        ]


def _rles(bitmaps: torch.Tensor, size: images.Size) -> list[masks.Rle]:
    height, width = bitmaps.shape[1:]
    if (width, height) == size:
        return [masks.encode(mask.T) for mask in bitmaps.mT.contiguous().cpu().numpy()]
    rows = resizing((height, size[1]), device=bitmaps.device)
    columns = resizing((width, size[0]), device=bitmaps.device)
    return enlarge(bitmaps.to(torch.int8).mul_(2).sub_(1), rows, columns).rles()
