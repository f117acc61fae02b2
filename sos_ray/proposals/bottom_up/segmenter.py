"""Segments without prompts: cluster the pixel network's features, at rising resolutions."""

from collections import Counter

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from sos_ray import masks
from sos_ray.compute import hardware
from sos_ray.compute.enlarge import enlarge_patch
from sos_ray.config import LabelSettings
from sos_ray.formats.images import Again, Size
from sos_ray.models.pixelnet.network import load_network
from sos_ray.proposals.bottom_up.meanshift import mean_shift
from sos_ray.proposals.bottom_up.refinement import Segment, refine, walk
from sos_ray.proposals.bottom_up.resolution import LONGEST, resolutions
from sos_ray.proposals.records import Labels, Prepared, Unfinished
from sos_ray.proposals.sampling import NO_PROMPTS
from sos_ray.table import NONE, MaskTable

_LEAST_PIXELS = 12  # of the network's output


class BottomUp:
    def __init__(self, variants: list[LabelSettings], device: torch.device) -> None:
        self.variants, self.device = variants, device
        self.network = load_network(str(variants[0].bottom_up.model), "bottom-up", device)
        self.precision: str = variants[0].precision
        if self.precision == "auto":
            self.precision = hardware.half_precision(device)

    def prepare(
        self, image: Image.Image, name: str | None = None, again: Again | None = None
    ) -> Prepared:
        return Prepared.of(image, name, min(LONGEST, max(image.size)), again)

    def begin(self, batch: list[Prepared]) -> list[list[Unfinished]]:
        return [[self._begin(image, settings) for settings in self.variants] for image in batch]

    def _begin(self, image: Prepared, settings: LabelSettings) -> Unfinished:
        field, dropped = self.network.field, Counter[str]()
        sides = resolutions(image.small, field) if settings.bottom_up.refine else [field]
        levels = (
            self._segments(image, side, settings.selection.min_score, dropped) for side in sides
        )
        tree = sorted(walk(refine(levels, dropped)), key=lambda pair: -pair[0].score)
        places: dict[Segment | None, int] = {
            segment: index for index, (segment, _) in enumerate(tree)
        }
        rles, scores = [each.rle for each, _ in tree], [each.score for each, _ in tree]
        parents = np.array([places.get(parent, NONE) for _, parent in tree], int)
        found = MaskTable.of(image.name, image.size, "bottom-up", rles, scores, parents=parents)
        return Unfinished(lambda: Labels(found, NO_PROMPTS, dropped))

    def _segments(
        self, image: Prepared, side: int, floor: float, dropped: Counter[str]
    ) -> list[Segment]:
        dtype = hardware.FLOAT_TYPES[self.precision]
        with torch.autocast(self.device.type, dtype, dtype != torch.float32):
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
