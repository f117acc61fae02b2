"""Progress: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 30


class Meter:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.bar = tqdm(desc=title, total=total, unit="image", disable=not sys.stderr.isatty())
        self.started = self.last = time.monotonic()
        self.logged = float("-inf")
        self.first: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def advance(self, count: int) -> None:
        self.done += count
        self.last = time.monotonic()
        self.first = self.first or (self.last, self.done)
        self.bar.update(count)
        due = self.last - self.logged >= _LOG_EVERY_SECONDS or self.done == self.total
        if self.bar.disable and due:
            self.logged = self.last
            line = tqdm.format_meter(
                self.done, self.total, self.last - self.started, unit="image", rate=self.rate,
                bar_format="{n}/{total} images, {rate_fmt}, {remaining} left",
            )  # fmt: skip
            log.info("%s: %s", self.title, line)

    @property
    def rate(self) -> float | None:
        """Images a second since the first result, which leaves out the start-up."""
        if self.first is None or self.last == self.first[0]:
            return None
        return float(f"{(self.done - self.first[1]) / (self.last - self.first[0]):.4g}")
