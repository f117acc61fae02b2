"""The masks of a few of a run's images, kept in memory for those who return to them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from sos_ray.formats import jsonio
from sos_ray.store.shards import ROWS_PER_BLOCK, Head, Shards
from sos_ray.table import MaskTable

_SAMPLED_BLOCKS = 24  # each takes a read of its own
_SAMPLED_IMAGES = 300
_SAMPLED_MASKS = 20_000
_MOST_KEPT = 2000  # images


class Shelf:
    def __init__(self, shards: Shards, labeled: dict[str, Head]) -> None:
        self.shards, self.labeled = shards, labeled
        self._kept: dict[str, MaskTable] = {}

    def tables(self, names: Iterable[str]) -> dict[str, MaskTable]:
        """In the order of `names`."""
        tables = {name: self._kept.get(name) for name in names}
        lacking = {name: self.labeled[name] for name, each in tables.items() if each is None}
        # A copy of each, or it would keep all the rows that were read with it in memory.
        read = {t.image: t.take(np.arange(len(t))) for t in self.shards.few_masks(lacking)}
        found = {name: read[name] if each is None else each for name, each in tables.items()}
        self._kept = (self._kept if len(self._kept) < _MOST_KEPT else {}) | found
        return found

    def table(self, name: str) -> MaskTable:
        return self.tables([name])[name]

    @cached_property
    def sample(self) -> list[MaskTable]:
        """Images from all over the pool, the same ones each time. A small pool is taken whole."""
        blocks = defaultdict(list)
        for name, head in self.labeled.items():
            blocks[head.shard, head.index // ROWS_PER_BLOCK].append(name)
        groups = list(blocks.values())
        if len(self.labeled) > _SAMPLED_BLOCKS * ROWS_PER_BLOCK:
            groups = sorted(groups, key=lambda names: jsonio.stable_id(names[0]))[:_SAMPLED_BLOCKS]
        names = sorted((name for each in groups for name in each), key=jsonio.stable_id)
        tables = list(self.tables(names[:_SAMPLED_IMAGES]).values())
        return tables[: 1 + np.cumsum([*map(len, tables)]).searchsorted(_SAMPLED_MASKS)]
