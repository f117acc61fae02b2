"""A run's rows, in Parquet shards that several processes may write and compact at once.

There is no lock, so a dead process blocks nobody. A shard never changes. Where an image has several
rows, every reader picks the same one: the latest listing's, then that of the last shard by name.
Compaction writes the winners to a shard of a later name before it deletes any.
"""

import logging
import re
import time
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import parquet

from sos_ray.errors import InputError
from sos_ray.storage import STAGED_NAME, Location
from sos_ray.store import migrations
from sos_ray.store import rows as row_format
from sos_ray.store.rows import Row
from sos_ray.table import MaskTable

log = logging.getLogger(__name__)

ROWS_PER_SHARD = 2000
ROWS_PER_BLOCK = 50
"""A row group is one such block, or several where the rows are small."""

_GROUP_BYTES = 4_000_000
_ROWS_AT_ONCE = 200
_SMALL_SHARDS = 8  # more than this many are joined
_ABANDONED_AFTER_NS = 24 * 3600 * 10**9
# Parquet's own checksums leave out its headers and its footer, so the name has the whole file's.
_SHARD_NAME = re.compile(r"[0-9]{6,}-[0-9a-f]{32}(-(?P<crc32>[0-9a-f]{8}))?\.parquet")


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
    appearance_model: str | None
    guide: str | None
    shard: str
    index: int


_HEAD_COLUMNS = ["file_name", *Head.__struct_fields__[:-2]]


class DamagedShardError(InputError):
    def __init__(self, file: Location) -> None:
        super().__init__(f"{file} is damaged. Run `sos-ray label` again, to redo its images")


class Shards:
    def __init__(self, folder: Location, source: str = "sam", with_features: bool = False) -> None:
        """`source` is that of the masks in any shard that does not name one."""
        self.folder, self._source, self._schema = folder, source, row_format.schema(with_features)

    def append(self, rows: list[Row]) -> None:
        for start in range(0, len(rows), ROWS_PER_SHARD):
            self._write(row_format.to_arrow(rows[start : start + ROWS_PER_SHARD], self._schema), 0)

    def _write(self, table: pa.Table, generation: int) -> None:
        stream = pa.BufferOutputStream()
        options = {"compression": "zstd", "write_statistics": ["file_name"]}
        # A dictionary only slows the reading of masks, ids and vectors, which hardly ever recur.
        options["use_dictionary"] = ["precision", "source", "appearance_model", "guide"]
        blocks = max(1, _GROUP_BYTES * len(table) // (ROWS_PER_BLOCK * table.nbytes))
        parquet.write_table(
            table, stream, blocks * ROWS_PER_BLOCK, write_page_checksum=True, **options
        )
        data = stream.getvalue()
        name = f"{generation:06d}-{uuid.uuid4().hex}-{zlib.crc32(data):08x}.parquet"
        (self.folder / name).write(data)

    def _checked(self, shard: str) -> bytes:
        data = (self.folder / shard).read()
        if _checksum(shard) not in (None, f"{zlib.crc32(data):08x}"):
            raise DamagedShardError(self.folder / shard)
        return data

    def _read(self, shard: str, columns: Sequence[str] | None) -> pa.Table:
        return pa.concat_tables(self._pieces(shard, self._checked(shard), columns))

    def _pieces(self, shard: str, data: bytes, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Its rows in order, a few at a time: those of crowded images are large."""
        try:
            file = parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            rows = 0
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
                table = self._migrated(file, pa.Table.from_batches([batch]), columns)
                table.validate(full=not _checksum(shard))
                rows += len(table)
                yield table
            if not 0 < rows == file.metadata.num_rows:
                raise DamagedShardError(self.folder / shard)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise DamagedShardError(self.folder / shard) from error

    def _parsed(self, file: pa.NativeFile, columns: Sequence[str] | None) -> pa.Table:
        shard = parquet.ParquetFile(file, page_checksum_verification=True)
        return self._migrated(shard, shard.read(columns, use_threads=False), columns)

    def _migrated(
        self, shard: parquet.ParquetFile, table: pa.Table, columns: Sequence[str] | None
    ) -> pa.Table:
        if "source" not in shard.schema_arrow.names:
            table = migrations.rows(table, self._source)
        return table.select(columns or self._schema.names)

    def _read_heads(self, shard: str) -> list[list[Any]]:
        """`_HEAD_COLUMNS`, from just those pages of the file."""
        try:
            table = (self.folder / shard).read_with(lambda file: self._parsed(file, _HEAD_COLUMNS))
            return [column.to_pylist() for column in table.columns]
        except FileNotFoundError:
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError):
            # Arrow reports a bad page as it does a lost connection. The whole file tells which.
            return [column.to_pylist() for column in self._read(shard, _HEAD_COLUMNS).columns]

    def verify(self, set_aside: Location | None = None) -> None:
        """Read every shard. A damaged one is an error, or else moves to the folder `set_aside`."""
        for shard in self._names():
            try:
                self._checked(shard) if _checksum(shard) else self._read(shard, None)
            except FileNotFoundError:  # another process has compacted
                continue
            except DamagedShardError:
                if set_aside is None:
                    raise
                file = self.folder / shard
                log.warning("%s is damaged: it moves to %s, and is labeled again", file, set_aside)
                with suppress(FileNotFoundError):
                    (set_aside / shard).write(file.read())
                file.delete()

    def _names(self) -> list[str]:
        """A listing during a compaction could miss both copies of a row, so two must agree."""
        previous = None
        while (
            names := sorted(f.name for f in self.folder.files() if _SHARD_NAME.fullmatch(f.name))
        ) != previous:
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
                    columns = self._read_heads(shard)
                    lengths[shard] = len(columns[0])
                    for index, (name, *values) in enumerate(zip(*columns, strict=True)):
                        head = Head(*values, shard, index)  # type: ignore[call-arg]
                        if name not in heads or head.listed_at >= heads[name].listed_at:
                            heads[name] = head
            except FileNotFoundError:  # another process has compacted
                continue
            return heads, lengths

    def heads(self) -> dict[str, Head]:
        """The current row of each image, by name."""
        return self._scan()[0]

    def tables(
        self, wanted: dict[str, Head], columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of `wanted`, each once, a few at a time and in no set order."""
        while wanted:
            moved = []
            for shard, names in _by_shard(wanted).items():
                try:
                    data = self._checked(shard)
                except FileNotFoundError:
                    moved += names
                    continue
                indices, start = {wanted[name].index for name in names}, 0
                for table in self._pieces(shard, data, columns):
                    own = [n for n in range(len(table)) if start + n in indices]
                    start += len(table)
                    if own:
                        yield table if len(own) == len(table) else table.take(own)
            heads = self.heads() if moved else {}
            wanted = {name: heads[name] for name in moved}

    def rows(self, wanted: dict[str, Head], columns: Sequence[str] | None = None) -> Iterator[Row]:
        for table in self.tables(wanted, columns):
            yield from row_format.from_arrow(table)

    def masks(self, wanted: dict[str, Head]) -> Iterator[MaskTable]:
        """The masks of the labeled images in `wanted`, in no set order."""
        for table in self.tables(wanted, row_format.TABLE_COLUMNS):
            yield from row_format.mask_tables(table)

    def few_masks(self, wanted: dict[str, Head]) -> Iterator[MaskTable]:
        """As `masks`, but it reads just their row groups, and so checks just those."""
        for shard, names in _by_shard(wanted).items():
            own = {name: wanted[name] for name in names}
            try:
                table = (self.folder / shard).read_with(partial(self._some_rows, own))
                tables = list(row_format.mask_tables(table))
            except (pa.ArrowException, OSError, ValueError, LookupError):
                tables = []
            # The shard may have been compacted, or be damaged. Reading all of it tells which.
            yield from tables if {each.image for each in tables} == own.keys() else self.masks(own)

    def _some_rows(self, wanted: dict[str, Head], file: pa.NativeFile) -> pa.Table:
        shard = parquet.ParquetFile(file, page_checksum_verification=True)
        columns, end, parts = row_format.TABLE_COLUMNS, 0, []
        for group in range(shard.num_row_groups):
            start, end = end, end + shard.metadata.row_group(group).num_rows
            if not (indices := [h.index for h in wanted.values() if start <= h.index < end]):
                continue
            for batch in shard.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
                table = self._migrated(shard, pa.Table.from_batches([batch]), columns)
                table.validate(full=True)
                if own := [n - start for n in indices if start <= n < start + len(table)]:
                    parts.append(table.take(own))
                if (start := start + len(table)) > max(indices):
                    break
        return pa.concat_tables(parts)

    def _in_current_format(self, table: pa.Table) -> pa.Table:
        if "id" in table.schema.field("masks").type.value_type.names:
            return table.cast(self._schema)
        return row_format.to_arrow(list(row_format.from_arrow(table)), self._schema)

    def compact(self) -> dict[str, Head]:
        """Leave one row an image, in few shards of the current format. Returns `heads`."""
        heads, lengths = self._scan()
        live = Counter(head.shard for head in heads.values())
        small = {shard for shard, length in lengths.items() if length < ROWS_PER_SHARD // 2}
        chosen = {s for s, length in lengths.items() if live[s] < length or not _checksum(s)}
        if len(small) > _SMALL_SHARDS:
            chosen |= small
        names = _by_shard({name: head for name, head in heads.items() if head.shard in chosen})
        for group in _groups(sorted(chosen), live):
            try:
                tables = [
                    self._in_current_format(
                        self._read(shard, None).take([heads[name].index for name in names[shard]])
                    )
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
            if STAGED_NAME.fullmatch(file.name) and file.modified_ns < long_ago:
                (self.folder / file.name).delete()
        if not chosen:
            return heads
        heads.clear()
        return self.heads()


def _checksum(shard: str) -> str | None:
    """None for a shard of format version 1."""
    found = _SHARD_NAME.fullmatch(shard)
    return found["crc32"] if found else None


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
