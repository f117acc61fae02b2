"""What the actors of `label` hold. Each is an `executor.Model`."""

import io
from functools import partial

import numpy as np
from PIL import Image

from sos_ray.compute import hardware
from sos_ray.config import LabelSettings
from sos_ray.executor import Outcome
from sos_ray.formats.examples import Examples
from sos_ray.proposals.priors import dinov2
from sos_ray.proposals.proposer import Describe, Describer, Proposer
from sos_ray.proposals.records import Labels, Prepared, Unfinished
from sos_ray.proposals.sam.grid import SIDE
from sos_ray.store.rows import DROP_RULES, Row
from sos_ray.table import MaskTable


class RowLabeler:
    """Its rows hold the columns of each way of labeling under `variants`."""

    def __init__(
        self, variants: list[LabelSettings], device: str, examples: list[Examples | None]
    ) -> None:
        self.proposer = Proposer.load(variants, hardware.choose_device(device), examples)
        self.prepare = self.proposer.prepare

    def process(self, batch: list[Prepared]) -> list[Outcome]:
        return [partial(self._row, variants) for variants in self.proposer.begin(batch)]

    def _row(self, variants: list[Unfinished]) -> Row:
        columns = [_columns(each.finish()) for each in variants]
        return {"precision": self.proposer.segmenter.precision, "variants": columns}


class RowDescriber:
    """Adds appearance vectors to masks that were found before. SAM is not loaded."""

    def __init__(self, settings: LabelSettings, device: str) -> None:
        self.describer = Describer(dinov2.shared(settings, hardware.choose_device(device)))

    def prepare(
        self, image: Image.Image, found: MaskTable, _: object
    ) -> tuple[Prepared, MaskTable]:
        self.describer.model.pixels(prepared := Prepared.of(image, found.image, SIDE))
        return prepared, found

    def process(self, batch: list[tuple[Prepared, MaskTable]]) -> list[Outcome]:
        begun = self.describer.begin([image for image, _ in batch])
        pairs = zip(begun, batch, strict=True)
        return [partial(_vectors, describe, found) for describe, (_, found) in pairs]


def _vectors(describe: Describe, found: MaskTable) -> Row:
    return {"appearance": describe(found).appearance}


def _columns(labels: Labels) -> Row:
    prior = labels.prompts.prior
    return {
        "masks": labels.table,
        "prompts": (labels.prompts.points * labels.table.size).tolist(),
        "prior": None if prior is None else _png(prior),
        "dropped": {rule: labels.dropped[rule] for rule in DROP_RULES},
    }


def _png(prior: np.ndarray) -> bytes:
    file = io.BytesIO()
    image = Image.fromarray((prior / max(prior.max(), 1e-12) * 255).astype(np.uint8))
    image.thumbnail((64, 64))
    image.save(file, "PNG")
    return file.getvalue()
