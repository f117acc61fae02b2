"""Segmenters turn images into scored masks. A new one is a file here and a line in `SEGMENTERS`."""

from collections.abc import Callable
from typing import Protocol

import torch
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.labeling.records import Labels, Prepared
from sos_ray.labeling.segmenters import bottom_up, prompted


class Segmenter(Protocol):
    """Built for a list of arms: settings that share `LabelSettings.shared`."""

    precision: str

    def prepare(self, image: Image.Image, name: str | None = None) -> Prepared:
        """The part that needs no model. It may run in other threads, beside `label`."""

    def label(self, batch: list[Prepared]) -> list[list[Labels]]:
        """For each image, each arm's labels."""


SEGMENTERS: dict[str, Callable[[list[LabelSettings], torch.device], Segmenter]] = {
    "sam": prompted.Prompted.load,
    "bottom-up": bottom_up.BottomUp,
}
