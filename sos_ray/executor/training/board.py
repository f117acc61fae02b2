"""Losses and metrics, for TensorBoard and for the log."""

import sys
import tempfile
import time
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from sos_ray.storage import Location

_PUBLISH_SECONDS = 30


class Board:
    """Writes on the local disk, and publishes whole files to `folder`, which may be remote."""

    def __init__(self, folder: Location, first_step: int, last_step: int) -> None:
        self.folder, self.first_step, self.last_step = folder, first_step, last_step
        self.local = tempfile.TemporaryDirectory()
        self.writer = SummaryWriter(self.local.name, purge_step=first_step + 1)
        self.started = self.published = time.monotonic()

    def add(self, group: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)
        pace = (time.monotonic() - self.started) / max(1, step - self.first_step)
        left = tqdm.format_interval(pace * (self.last_step - step))
        figures = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
        # Ray Train would show a printed line twice.
        sys.stderr.write(f"{group}: step {step}/{self.last_step}, {left} left: {figures}\n")
        if time.monotonic() - self.published >= _PUBLISH_SECONDS:
            self.publish()

    def publish(self) -> None:
        self.writer.flush()
        for path in Path(self.local.name).iterdir():
            (self.folder / path.name).write(path.read_bytes())
        self.published = time.monotonic()
