"""Labels as the columns of a stored run."""

import io

import numpy as np
from PIL import Image

from sos_ray import hardware, masks
from sos_ray.config import LabelSettings
from sos_ray.formats.shards import DROP_RULES, Row
from sos_ray.labeling.records import Labels, Prepared
from sos_ray.labeling.segmenters import SEGMENTERS


class RowLabeler:
    """What each actor of `label` holds. It labels for several `arms` from one encoding."""

    def __init__(self, arms: list[LabelSettings], device: str) -> None:
        self.segmenter = SEGMENTERS[arms[0].segmenter](arms, hardware.choose_device(device))
        self.prepare = self.segmenter.prepare

    def process(self, batch: list[Prepared]) -> list[Row]:
        return [
            {
                "precision": self.segmenter.precision,
                "arms": [columns(labels, image.size) for labels in arms],
            }
            for arms, image in zip(self.segmenter.label(batch), batch, strict=True)
        ]


def columns(labels: Labels, size: tuple[int, int]) -> Row:
    rles = [mask.rle for mask in labels.masks]
    areas, boxes = masks.areas(rles).tolist(), masks.boxes(rles).astype(int).tolist()
    prior = labels.prompts.prior
    return {
        "masks": [
            {
                "counts": mask.rle["counts"],
                "score": round(mask.score, 4),
                "area": area,
                "bbox": box,
                "prompt": mask.prompt,
                "parent": mask.parent,
                "features": None if mask.features is None else mask.features.tolist(),
            }
            for mask, area, box in zip(labels.masks, areas, boxes, strict=True)
        ],
        "prompts": (labels.prompts.points * size).tolist(),
        "prior": None if prior is None else _png(prior),
        "dropped": {rule: labels.dropped[rule] for rule in DROP_RULES},
    }


def _png(prior: np.ndarray) -> bytes:
    file = io.BytesIO()
    image = Image.fromarray((prior / max(prior.max(), 1e-12) * 255).astype(np.uint8))
    image.thumbnail((64, 64))
    image.save(file, "PNG")
    return file.getvalue()
