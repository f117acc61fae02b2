"""What the driver hands to each training worker."""

from dataclasses import dataclass
from typing import Any

from sos_ray.config import TrainSettings
from sos_ray.formats.pool import Entry
from sos_ray.formats.storage import Location


@dataclass(frozen=True)
class Job:
    settings: TrainSettings
    config: dict[str, Any]  # from the network's `config_for`
    fingerprint: str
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
    def refusal(self) -> Location:
        """The message of an error that no retry would cure."""
        return self.scratch / "refusal.txt"

    def rate(self, step: int) -> float:
        """The share of the full learning rate at `step`, counted from 0."""
        settings = self.settings
        warmup = min(settings.warmup, settings.iterations // 10)
        drops = sum(step >= round(share * settings.iterations) for share in settings.lr_drops)
        return 0.1**drops * (0.001 + 0.999 * step / warmup if step < warmup else 1)
