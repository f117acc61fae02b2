"""Segments without prompts: cluster the pixel network's features, at rising resolutions."""

from collections import Counter

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from sos_ray import hardware, masks
from sos_ray.bottomup.meanshift import mean_shift
from sos_ray.bottomup.refinement import Segment, refine, walk
from sos_ray.bottomup.resolution import LONGEST, resolutions
from sos_ray.config import LabelSettings
from sos_ray.enlarge import enlarge_patch
from sos_ray.formats.images import Size
from sos_ray.labeling.records import Labels, Mask, Prepared
from sos_ray.labeling.sampling import NO_PROMPTS
from sos_ray.pixelnet.network import load_network

_LEAST_PIXELS = 12  # of the network's output


class BottomUp:
    def __init__(self, arms: list[LabelSettings], device: torch.device) -> None:
        self.arms, self.device = arms, device
        self.network = load_network(str(arms[0].model), "bottom-up", device)
        self.precision: str = arms[0].precision
        if self.precision == "auto":
            self.precision = "bf16" if hardware.has_bf16(device) else "fp32"

    def prepare(self, image: Image.Image, name: str | None = None) -> Prepared:
        return Prepared.of(image, name, min(LONGEST, max(image.size)))

    def label(self, batch: list[Prepared]) -> list[list[Labels]]:
        return [[self._label(image, settings) for settings in self.arms] for image in batch]

    def _label(self, image: Prepared, settings: LabelSettings) -> Labels:
        field, dropped = self.network.field, Counter[str]()
        sides = resolutions(image.small, field) if settings.refine else [field]
        levels = (self._segments(image, side, settings.min_score, dropped) for side in sides)
        tree = sorted(walk(refine(levels, dropped)), key=lambda pair: -pair[0].score)
        places: dict[Segment | None, int] = {
            segment: index for index, (segment, _) in enumerate(tree)
        }
        found = [Mask(each.rle, each.score, parent=places.get(parent)) for each, parent in tree]
        return Labels(found, NO_PROMPTS, dropped)

    def _segments(
        self, image: Prepared, side: int, floor: float, dropped: Counter[str]
    ) -> list[Segment]:
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
            out = self.network.infer(image.small, side)
        assert out.features is not None and out.overlap is not None
        probability = out.annotated[0].sigmoid()
        clusters = _clusters(out.features[0], (probability >= min(floor, 0.5)).cpu().numpy())
        score = probability * out.overlap[0].sigmoid()
        return segments(clusters, score.cpu().numpy(), image.size, floor, dropped)


def _clusters(features: torch.Tensor, wanted: np.ndarray) -> np.ndarray:
    """Each wanted pixel's cluster, from 1. A segment is connected, so islands go one by one."""
    clusters, islands = np.zeros(wanted.shape, np.int64), ndimage.label(wanted)[0]
    for number, box in enumerate(ndimage.find_objects(islands), 1):
        if (inside := islands[box] == number).sum() >= _LEAST_PIXELS:
            own = features[box][torch.from_numpy(inside).to(features.device)]
            clusters[box][inside] = mean_shift(own)[0].cpu().numpy() + 1
    return clusters


def segments(
    clusters: np.ndarray, score: np.ndarray, size: Size, floor: float, dropped: Counter[str]
) -> list[Segment]:
    """Each connected piece of a cluster, at `size`: far-off objects may share a direction."""
    from skimage.measure import label

    pieces, found = label(clusters, connectivity=1), []
    areas = np.bincount(pieces.ravel())
    scores = np.bincount(pieces.ravel(), score.ravel()) / areas.clip(1)
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        if areas[number] < _LEAST_PIXELS:
            continue
        if scores[number] < floor:
            dropped["low_score"] += 1
            continue
        rle = enlarge_patch(pieces[box] == number, (box[0].start, box[1].start), pieces.shape, size)
        if masks.areas([rle])[0]:
            found.append(Segment(rle, float(scores[number])))
        else:
            dropped["empty"] += 1
    return found
