"""One image's confident masks, on the device and not yet enlarged."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sos_ray.compute import hardware
from sos_ray.compute.enlarge import Axis, Outlines, enlarge
from sos_ray.proposals.sampling import NO_PROMPTS


@dataclass
class Candidates:
    rows: Axis  # from the logits to the image
    columns: Axis
    shape: tuple[int, int]  # the picture's height and width within the logits
    points: np.ndarray = field(default_factory=NO_PROMPTS.points.copy)  # the prompts so far
    scores: list[float] = field(default_factory=list)  # predicted IoU
    slots: list[int] = field(default_factory=list)  # 3 x the prompt, plus which of its masks
    dropped: Counter[str] = field(default_factory=Counter)
    _logits: list[Tensor] = field(default_factory=list)
    _shared: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def __len__(self) -> int:
        return len(self.scores)

    def add(self, logits: Tensor, scores: np.ndarray, slots: np.ndarray, least: float) -> None:
        """Take the masks whose stability is at least `least`."""
        if least:
            stable = (stability(self.picture(logits)) >= least).cpu().numpy()
            self.dropped["unstable"] += int((~stable).sum())
            logits = logits[hardware.upload(np.flatnonzero(stable), logits.device)]
            scores, slots = scores[stable], slots[stable]
        self._logits.append(logits)
        self.scores += scores.tolist()
        self.slots += slots.tolist()

    @property
    def logits(self) -> Tensor:
        """(n, h, w), at a quarter of SAM's input size. There must be a candidate."""
        if len(self._logits) > 1:
            self._logits = [torch.cat(self._logits)]
        return self._logits[0]

    @property
    def pixel_share(self) -> float:
        """A coarse pixel's area, as a share of the square on the image's long side."""
        height, width = self.rows.length, self.columns.length
        return min(height, width) / max(height, width) / (self.shape[0] * self.shape[1])

    def picture(self, logits: Tensor) -> Tensor:
        """Without SAM's padding."""
        return logits[:, : self.shape[0], : self.shape[1]]

    def shared_areas(self) -> np.ndarray:
        """(n, n): the coarse pixels that each two have in common. The diagonal is their areas."""
        if (known := len(self._shared)) < len(self):
            inside = (self.picture(self.logits) > 0).flatten(1).float()
            new = hardware.linear(inside[known:], inside, None).cpu().numpy()
            self._shared = np.vstack([np.hstack([self._shared, new[:, :known].T]), new])
        return self._shared

    def take(self, indices: np.ndarray) -> Tensor:
        """The logits of some."""
        return self.logits[hardware.upload(indices, self.logits.device)]

    def enlarged(self, logits: Tensor) -> Outlines:
        return enlarge(logits, self.rows, self.columns)


def stability(logits: Tensor) -> Tensor:
    """(n,): the IoU of each mask with itself, between a strict and a lax threshold."""
    return (logits > 1).count_nonzero((1, 2)) / (logits > -1).count_nonzero((1, 2)).clamp_min(1)


def overlaps(shared_areas: np.ndarray) -> np.ndarray:
    """(n, n) IoU."""
    areas = np.diag(shared_areas)
    return shared_areas / (areas[:, None] + areas - shared_areas).clip(1)
