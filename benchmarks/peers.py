"""Labeling as others do it: the SOS authors' way, and with transformers' SAM."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from segment_anything import SamPredictor

from sos_ray import masks
from sos_ray.compute.tensors import load_into, normalised
from sos_ray.config import LabelSettings
from sos_ray.formats import weights
from sos_ray.formats.images import fitted
from sos_ray.proposals import selection
from sos_ray.proposals.priors import dino
from sos_ray.proposals.sam.checkpoint import load_sam
from sos_ray.proposals.sampling import Draws, from_map

AUTHORS = LabelSettings(preset="authors")

Segmented = tuple[list[masks.Rle], list[float]]
Segment = Callable[[Image.Image, np.ndarray], Segmented]


def stock_predictor(sam: str) -> SamPredictor:
    return SamPredictor(load_sam(weights.fetch(sam)))


def stock_masks(predictor: SamPredictor, image: Image.Image, points: np.ndarray) -> Segmented:
    """One prompt at a time, and every mask enlarged and encoded."""
    predictor.set_image(np.array(image))
    rles, scores = [], []
    for point in points.astype(np.float64) * image.size - 0.5:
        found, predicted, _ = predictor.predict(point[None], np.ones(1))
        rles += map(masks.encode, found)
        scores += predicted.tolist()
    return rles, scores


def transformers_masks(repository: str) -> Segment:
    """All prompts in one call, as its documentation shows."""
    from transformers import SamModel, SamProcessor

    model, processor = (
        SamModel.from_pretrained(repository),
        SamProcessor.from_pretrained(repository),
    )

    @torch.inference_mode()
    def segment(image: Image.Image, points: np.ndarray) -> Segmented:
        places = (points * image.size)[None, :, None].tolist()
        inputs = processor(image, input_points=places, return_tensors="pt")
        out = model(**inputs)
        sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
        (found,) = processor.post_process_masks(out.pred_masks, *sizes)
        return [*map(masks.encode, found.flatten(0, 1).numpy())], out.iou_scores.flatten().tolist()

    return segment


class Baseline:
    """The `authors` preset on stock modules in float32, with DINO's whole last attention."""

    def __init__(self, segment: Segment, model: Any = None) -> None:
        self.segment, self.settings = segment, AUTHORS
        self.dino = (model or load_into(dino.build(), AUTHORS.backbones.dino, "dino")).eval()
        attention = self.dino.blocks[-1].attn
        attention.fused_attn = False
        attention.attn_drop.register_forward_hook(lambda _, __, out: setattr(self, "seen", out))

    @torch.inference_mode()
    def points(self, image: Image.Image) -> np.ndarray:
        columns, rows = (
            round(side / 16) for side in fitted(image.size, AUTHORS.backbones.dino_size)
        )
        self.dino(normalised(image, (columns * 16, rows * 16), self.dino.cls_token.device))
        prior = self.seen[0, :, 0, 1:].amax(0).view(rows, columns).cpu().numpy()
        return from_map(prior, image.size, self.settings.prior, Draws(0)).points

    def __call__(self, image: Image.Image) -> list[masks.Rle]:
        rles, scores = self.segment(image, self.points(image))
        floor, limit = AUTHORS.selection.min_score, AUTHORS.selection.max_overlap
        rles = [rles[n] for n in np.argsort(scores)[::-1] if scores[n] >= floor]
        return [rles[index] for index in selection.distinct(rles, limit, Counter())]
