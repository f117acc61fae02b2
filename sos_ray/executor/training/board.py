"""Losses and metrics, for TensorBoard and for the log."""

import sys
import tempfile
import time
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from sos_ray.models.trainable import OneOff
from sos_ray.storage import Location

_PUBLISH_SECONDS = 30
_SETTLING_SECONDS = 10  # the first steps are slow, while kernels are chosen
_TIMING_SECONDS = 15


class Board:
    """Writes on the local disk, and publishes whole files to `folder`, which may be remote."""

    def __init__(self, folder: Location, first_step: int, last_step: int) -> None:
        self.folder, self.last_step = folder, last_step
        self.local = tempfile.TemporaryDirectory()
        self.writer = SummaryWriter(self.local.name, purge_step=first_step + 1)
        self.started = self.published = time.monotonic()
        self.timed_from = first_step, self.started
        self.seconds_left: float | None = None

    def note_pace(self, step: int, one_off: OneOff) -> None:
        """Call it after every step. It says how long training takes, as soon as that is known."""
        now = time.monotonic() - one_off.spent
        if now - self.started < _SETTLING_SECONDS:
            self.timed_from = step, now
        elif (seconds := now - self.timed_from[1]) >= _TIMING_SECONDS:
            is_first, pace = self.seconds_left is None, seconds / (step - self.timed_from[0])
            self.seconds_left = pace * (self.last_step - step) + one_off.ahead
            if is_first:
                left = tqdm.format_interval(self.seconds_left)
                sys.stderr.write(f"train: at this pace, the rest takes {left}\n")

    def add(self, group: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)
        left = f", {tqdm.format_interval(self.seconds_left)} left" if self.seconds_left else ""
        figures = ", ".join(f"{name} {value:.4g}" for name, value in values.items())
        # Ray Train would show a printed line twice.
        sys.stderr.write(f"{group}: step {step}/{self.last_step}{left}: {figures}\n")
        if time.monotonic() - self.published >= _PUBLISH_SECONDS:
            self.publish()

    def publish(self) -> None:
        self.writer.flush()
        for path in Path(self.local.name).iterdir():
            (self.folder / path.name).write(path.read_bytes())
        self.published = time.monotonic()
