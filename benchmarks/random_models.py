"""The default preset with random weights, for machines that have no real ones.

Random weights give noise for masks, which costs what no real image does. So the decoder's masks
are computed, and then replaced by discs: as many, and as often alike, as ViT-H's on COCO.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from segment_anything.modeling import Sam
from torch import Tensor

from sos_ray.config import LabelSettings
from sos_ray.proposals.priors import dinov2
from sos_ray.proposals.prompted import Prompted, Variant
from sos_ray.proposals.proposer import Describer, Proposer
from sos_ray.proposals.sam.decoder import Decoder, Scene
from sos_ray.proposals.sam.resident import ResidentSam

_DISCS = 26, 52, 104  # their widths in coarse pixels, for a prompt's three masks


class _Discs(Decoder):
    def mix(self, scene: Scene, points: Tensor) -> tuple[Tensor, Tensor]:
        self.points = points / 4
        return super().mix(scene, points)

    def scores(self, tokens: Tensor) -> Tensor:
        return 0.7 + 0.3 * super().scores(tokens).sigmoid()

    def logits(self, scene: Scene, *rest: Any) -> Tensor:
        noise = super().logits(scene, *rest)
        points = self.points.reshape(-1, 1, 2)
        widths = torch.tensor(_DISCS).to(points.device, non_blocking=True)[:, None]
        centres = ((points // widths + 0.5) * widths).lerp(points, 0.08) / widths
        lines = torch.arange(256, device=points.device) / widths[..., None] - centres[..., None]
        x, y = (3 - 24 * lines**2).flatten(0, 1).to(noise.dtype).unbind(1)
        return y[:, : 4 * scene.rows, None] + x[:, None, : 4 * scene.columns]


def with_positions(sam: Sam) -> Sam:
    """`segment_anything` starts its position tables at zero, where no mistake in them shows."""
    for name, parameter in sam.eval().requires_grad_(False).named_parameters():
        if "rel_pos" in name:
            parameter.normal_(0, 0.1)
    return sam


def proposer(sam: Sam, device: torch.device, **values: Any) -> Proposer:
    settings = LabelSettings.of(values)
    resident = ResidentSam(sam, "random", settings, device)
    resident.decoder = _Discs(sam, resident.decoder.dtype)
    model = dinov2.Dinov2(dinov2.build(), settings, device)
    variant = Variant(settings, dinov2.prior(model, settings), model)
    return Proposer(Prompted(resident, [variant]), [Describer(model)], device)


def pictures(count: int) -> list[Image.Image]:
    """In COCO's commonest sizes."""
    sizes, rng = [(640, 480), (640, 427), (480, 640), (500, 375)], np.random.default_rng(0)
    noise = rng.integers(0, 256, (count, 30, 40, 3), np.uint8)
    return [Image.fromarray(each).resize(sizes[n % len(sizes)]) for n, each in enumerate(noise)]
