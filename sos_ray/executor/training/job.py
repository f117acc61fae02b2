"""What the driver hands to each training worker."""

from dataclasses import dataclass
from typing import Any

from sos_ray.config import TrainSettings
from sos_ray.formats.pool import Entry
from sos_ray.models.trainable import NetworkConfig
from sos_ray.storage import Location
from sos_ray.store.model import TrainedOn


@dataclass(frozen=True)
class Job:
    settings: TrainSettings
    config: NetworkConfig
    fingerprint: str
    trained_on: TrainedOn
    images: Location
    out: Location
    scratch: Location  # this attempt's own folder, deleted when it ends
    summary: dict[str, Any]
    val_entries: list[Entry]
    threads: int

    @property
    def checkpoint(self) -> Location:
        """Named by the fingerprint, so that other data or settings never resume from it."""
        return self.out / "checkpoints" / f"{self.fingerprint}.pt"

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
        settings = self.settings
        warmup = min(settings.warmup, settings.iterations // 10)
        drops = sum(step >= round(share * settings.iterations) for share in settings.lr_drops)
        return 0.1**drops * (0.001 + 0.999 * step / warmup if step < warmup else 1)
