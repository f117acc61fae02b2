"""Labels as the columns of a stored run."""

import io

import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.formats import weights
from sos_ray.formats.shards import DROP_RULES, Row
from sos_ray.labeling.labeler import Labeler, Labels, Prepared


class RowLabeler:
    """What each actor of `label` holds. `digests` are the weights that the run's manifest names."""

    def __init__(self, settings: LabelSettings, digests: dict[str, str], device: str) -> None:
        for key, digest in digests.items():
            weights.fetch(getattr(settings, key), digest)
        self.labeler = Labeler.load(**dict(settings) | {"device": device})
        self.prepare = self.labeler.prepare

    def process(self, batch: list[Prepared]) -> list[Row]:
        precision = self.labeler.segmenter.precision
        return [
            columns(labels, image.size) | {"precision": precision}
            for labels, image in zip(self.labeler.label(batch), batch, strict=True)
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
            }
            for mask, area, box in zip(labels.masks, areas, boxes, strict=True)
        ],
        "prompts": (labels.prompts.points * size).tolist(),
        "prior": None if prior is None else _png(prior),
        "dropped": {rule: labels.dropped[rule] for rule in DROP_RULES},
    }


def _png(prior: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray((prior / max(prior.max(), 1e-12) * 255).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
