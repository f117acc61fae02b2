"""Segmenters turn images into scored masks. A new one is a module and a line in `SEGMENTERS`."""

from collections.abc import Callable
from typing import Protocol

import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.formats.examples import Examples
from sos_ray.formats.images import Again
from sos_ray.proposals import prompted
from sos_ray.proposals.records import Prepared, Unfinished


class Segmenter(Protocol):
    """Built for a list of variants: settings that share `LabelSettings.shared`."""

    precision: str

    def prepare(
        self, image: Image.Image, name: str | None = None, again: Again | None = None
    ) -> Prepared:
        """The part that needs no model. It may run in other threads, beside `begin`."""

    def begin(self, batch: list[Prepared]) -> list[list[Unfinished]]:
        """The part that needs the model: for each image, that of each variant."""


def _bottom_up(variants: list[LabelSettings], device: torch.device, _: object) -> Segmenter:
    from sos_ray.proposals.bottom_up.segmenter import BottomUp  # SciPy is slow to import

    return BottomUp(variants, device)


_Load = Callable[[list[LabelSettings], torch.device, list[Examples | None]], Segmenter]

SEGMENTERS: dict[str, _Load] = {
    "sam": prompted.Prompted.load,
    "bottom-up": _bottom_up,
}
