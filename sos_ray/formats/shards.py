"""A run's rows, in Parquet shards that several processes may write and tidy at once.

There is no lock, so a dead process blocks nobody. A shard never changes. Where an image has several
rows, every reader picks the same one: the latest listing's, then that of the last shard by name.
Tidying writes the winners to a shard of a later name before it deletes any.
"""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import parquet

from sos_ray.errors import InputError
from sos_ray.formats.storage import File, Location

ROWS_PER_SHARD = 2000
_SMALL_SHARDS = 8  # more than this many are joined
_ABANDONED_AFTER_NS = 24 * 3600 * 10**9

DROP_RULES = ("low_score", "unstable", "empty", "duplicate", "merging_error")
MASK = pa.struct(
    [
        ("counts", pa.string()),
        ("score", pa.float64()),
        ("area", pa.int64()),
        ("bbox", pa.list_(pa.int32())),
        ("prompt", pa.int32()),
        ("parent", pa.int32()),
        ("features", pa.list_(pa.float32())),
    ]
)
SCHEMA = pa.schema(
    [
        ("file_name", pa.string()),
        ("image_id", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("upright", pa.bool_()),
        ("stamp", pa.string()),
        ("sha256", pa.string()),
        ("listed_at", pa.int64()),
        ("precision", pa.string()),
        ("error", pa.string()),
        ("masks", pa.list_(MASK)),
        ("prompts", pa.list_(pa.list_(pa.float32()))),
        ("prior", pa.binary()),
        ("dropped", pa.struct([(rule, pa.int32()) for rule in DROP_RULES])),
    ]
)

Row = dict[str, Any]


class Head(msgspec.Struct, gc=False):
    """A row's small columns, and where the row is."""

    image_id: int
    width: int | None
    height: int | None
    upright: bool | None
    stamp: str
    sha256: str | None
    listed_at: int
    precision: str | None
    error: str | None
    shard: str
    index: int


_HEAD_COLUMNS = ["file_name", *Head.__struct_fields__[:-2]]


def _read_columns(columns: Sequence[str] | None, file: pa.NativeFile) -> pa.Table:
    return parquet.ParquetFile(file).read(columns, use_threads=False)


class Shards:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def append(self, rows: list[Row]) -> None:
        for start in range(0, len(rows), ROWS_PER_SHARD):
            self._write(pa.Table.from_pylist(rows[start : start + ROWS_PER_SHARD], SCHEMA), 0)

    def _write(self, table: pa.Table, generation: int) -> None:
        with (self.folder / f"{generation:06d}-{uuid.uuid4().hex}.parquet").writing() as file:
            parquet.write_table(table, file, compression="zstd", write_statistics=["file_name"])

    def _read(self, shard: str, columns: Sequence[str] | None) -> pa.Table:
        file = self.folder / shard
        try:
            return file.read_with(partial(_read_columns, columns))
        except pa.ArrowInvalid as error:
            raise InputError(f"{file} is damaged: delete it, and label again ({error})") from error

    def _names(self) -> list[str]:
        """A listing that overlaps a tidying could miss both copies of a row, so two must agree."""
        previous = None
        while (names := sorted(f.name for f in self.folder.files() if _is_shard(f))) != previous:
            previous = names
        return names

    def is_empty(self) -> bool:
        return not self._names()

    def _scan(self) -> tuple[dict[str, Head], dict[str, int]]:
        while True:
            heads: dict[str, Head] = {}
            lengths = {}
            try:
                for shard in self._names():
                    table = self._read(shard, _HEAD_COLUMNS)
                    lengths[shard] = len(table)
                    columns = (column.to_pylist() for column in table.columns)
                    for index, (name, *values) in enumerate(zip(*columns, strict=True)):
                        head = Head(*values, shard, index)  # type: ignore[call-arg]
                        if name not in heads or head.listed_at >= heads[name].listed_at:
                            heads[name] = head
            except FileNotFoundError:  # another process has tidied
                continue
            return heads, lengths

    def heads(self) -> dict[str, Head]:
        """The current row of each image, by name."""
        return self._scan()[0]

    def tables(
        self, wanted: dict[str, Head], columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of `wanted`, each once, a shard at a time and in no set order."""
        while wanted:
            moved = []
            for shard, names in _by_shard(wanted).items():
                try:
                    table = self._read(shard, columns)
                except FileNotFoundError:
                    moved += names
                    continue
                whole = len(names) == len(table)
                yield table if whole else table.take([wanted[name].index for name in names])
            heads = self.heads() if moved else {}
            wanted = {name: heads[name] for name in moved}

    def rows(self, wanted: dict[str, Head], columns: Sequence[str] | None = None) -> Iterator[Row]:
        for table in self.tables(wanted, columns):
            for batch in table.to_batches(100):
                yield from batch.to_pylist()

    def tidy(self) -> dict[str, Head]:
        """Leave one row an image, in few shards. Returns `heads`."""
        heads, lengths = self._scan()
        live = Counter(head.shard for head in heads.values())
        small = {shard for shard, length in lengths.items() if length < ROWS_PER_SHARD // 2}
        chosen = {shard for shard, length in lengths.items() if live[shard] < length}
        if len(small) > _SMALL_SHARDS:
            chosen |= small
        names = _by_shard({name: head for name, head in heads.items() if head.shard in chosen})
        for group in _groups(sorted(chosen), live):
            try:
                tables = [
                    self._read(shard, None)
                    .take([heads[name].index for name in names[shard]])
                    .cast(SCHEMA)
                    for shard in group
                    if live[shard]
                ]
            except FileNotFoundError:  # another process is at it
                break
            if tables:
                self._write(pa.concat_tables(tables), int(group[-1].partition("-")[0]) + 1)
            for shard in group:
                (self.folder / shard).delete()
        long_ago = time.time_ns() - _ABANDONED_AFTER_NS
        for file in list(self.folder.files()):
            if file.name.endswith(".partial") and file.modified_ns < long_ago:
                (self.folder / file.name).delete()
        if not chosen:
            return heads
        heads.clear()
        return self.heads()


def _is_shard(file: File) -> bool:
    return file.name.endswith(".parquet") and file.name.partition("-")[0].isdigit()


def _by_shard(heads: dict[str, Head]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, head in heads.items():
        names[head.shard].append(name)
    return names


def _groups(shards: Iterable[str], rows: Counter[str]) -> Iterator[list[str]]:
    group: list[str] = []
    total = 0
    for shard in shards:
        if group and total + rows[shard] > ROWS_PER_SHARD:
            yield group
            group, total = [], 0
        group.append(shard)
        total += rows[shard]
    if group:
        yield group
