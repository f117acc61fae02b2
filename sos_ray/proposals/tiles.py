"""Labeling a large image's tiles, after its whole picture."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from sos_ray.config import LabelSettings
from sos_ray.proposals.guide import Guide
from sos_ray.proposals.records import Labels, Prepared, Unfinished
from sos_ray.tiling import grid, joining, need


@dataclass(frozen=True)
class Tiler:
    settings: LabelSettings
    guide: Guide | None
    label: Callable[[list[Image.Image], str | None, int], list[Labels]]
    """Takes some tiles, their image's name, and the side that they were cut to."""

    def side(self, image: Prepared, whole: Unfinished) -> int | None:
        """That of this image's tiles, if it needs any."""
        long_side, asked = max(image.size), self.settings.tile
        if isinstance(asked, int):
            return asked if long_side > asked else None
        side = self.guide.tile if self.guide else whole.tile
        return side if side and need.may_gain(long_side, side) else None

    def begin(self, image: Prepared, whole: Unfinished, side: int, at_once: int) -> Unfinished:
        assert image.again
        windows, found = grid.windows(image.size, side), []
        # Not through `logging`, which nobody has set up in an actor.
        print(f"{image.name or 'The image'} takes {len(windows)} tiles", file=sys.stderr)
        for some in grid.crops(image.again(), windows, at_once):
            found += self.label(some, image.name, side)
        return Unfinished(partial(self._joined, whole, windows, found))

    def _joined(self, whole: Unfinished, windows: list[grid.Window], found: list[Labels]) -> Labels:
        labels, tiles = whole.finish(), []
        points, dropped = [labels.prompts.points], labels.dropped
        for window, each in zip(windows, found, strict=True):
            assert each.table.prompts is not None
            numbers = each.table.prompts + sum(map(len, points))
            tiles.append((window, replace(each.table, prompts=numbers)))
            points.append((each.prompts.points * window.size + window[:2]) / labels.table.size)
            dropped.update(each.dropped)
        table = joining.joined(labels.table, tiles, self.settings.selection.max_overlap, dropped)
        prompts = replace(labels.prompts, points=np.concatenate(points, dtype=np.float32))
        return Labels(table, prompts, dropped)
