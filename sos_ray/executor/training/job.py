"""What the driver hands to each training worker."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sos_ray.config import TrainSettings
from sos_ray.evaluation.truth import Truth
from sos_ray.formats.classes import Category
from sos_ray.formats.pool import Entry
from sos_ray.models.trainable import NetworkConfig
from sos_ray.storage import Location
from sos_ray.store.model import History, TrainedOn


class Check(NamedTuple):
    """Images to measure the model on."""

    folder: Location
    entries: list[Entry]
    truth: Truth | str  # or its file, which may be large


@dataclass(frozen=True)
class Job:
    settings: TrainSettings
    config: NetworkConfig
    fingerprint: str
    plan: str  # a fingerprint also of what was chosen for the user
    trained_on: TrainedOn
    history: History
    classes: list[Category]
    start: Location | None  # the weights to start from
    images: Location
    out: Location
    scratch: Location  # this attempt's own folder, deleted when it ends
    summary: dict[str, Any]
    validation: Check | None  # along the way
    held_out: Check | None  # at the end
    shown: list[Entry]  # in pictures
    threads: int = 1

    @property
    def checkpoint(self) -> Location:
        """Named by the plan, so that other data or settings never resume from it."""
        return self.out / "checkpoints" / f"{self.plan}.pt"

    @property
    def fatal_error(self) -> Location:
        """Where a worker leaves the message of an error that no retry would cure."""
        return self.scratch / "error.txt"

    @property
    def stop_request(self) -> Location:
        """Once this exists, the workers save a checkpoint and end."""
        return self.scratch / "stop"

    def rate(self, step: int) -> float:
        """The share of the full learning rate at `step`, counted from 0."""
        settings, steps = self.settings, self.settings.steps
        warmup = min(settings.warmup, steps // 10)
        drops = sum(step >= round(share * steps) for share in settings.lr_drops)
        decayed = min(1, (steps - step) / (settings.decay * steps or 1))
        return 0.1**drops * decayed * (0.001 + 0.999 * step / warmup if step < warmup else 1)
