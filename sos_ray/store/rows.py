"""A run's rows: their Parquet schema, and the way between Arrow and tables of masks."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from sos_ray.store import features, migrations
from sos_ray.table import APPEARANCE_LENGTH, NONE, MaskTable

Row = dict[str, Any]
"""One image's columns by name. `masks`, where it has any labels, is a `MaskTable`."""

DROP_RULES = ("low_score", "unstable", "empty", "duplicate", "merging_error")
TABLE_COLUMNS = ("file_name", "width", "height", "source", "masks")
"""What a `MaskTable` is read from."""


def schema(with_features: bool) -> pa.Schema:
    """All shards of a run have the same, so that pandas and DuckDB read them as one table."""
    mask = [
        ("id", pa.int64()),
        ("counts", pa.string()),
        ("score", pa.float64()),
        ("area", pa.int64()),
        ("bbox", pa.list_(pa.int32())),
        ("prompt", pa.int32()),
        ("parent", pa.int32()),
        ("class_name", pa.string()),
        ("appearance", pa.binary(APPEARANCE_LENGTH)),
    ]
    if with_features:
        mask.append(("features", pa.struct([(name, pa.float32()) for name in features.NAMES])))
    return pa.schema(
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
            ("source", pa.string()),
            ("appearance_model", pa.string()),
            ("guide", pa.string()),
            ("masks", pa.list_(pa.struct(mask))),
            ("prompts", pa.list_(pa.list_(pa.float32()))),
            ("prior", pa.binary()),
            ("dropped", pa.struct([(rule, pa.int32()) for rule in DROP_RULES])),
        ]
    )


def to_arrow(rows: Sequence[Row], schema: pa.Schema) -> pa.Table:
    tables: list[MaskTable | None] = [row.get("masks") for row in rows]
    built = {
        "masks": _mask_lists(tables, schema.field("masks").type.value_type),
        "source": pa.array([None if each is None else each.source for each in tables], pa.string()),
    }
    columns = [
        built[field.name]
        if field.name in built
        else pa.array([row.get(field.name) for row in rows], field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _mask_lists(tables: list[MaskTable | None], kind: pa.StructType) -> pa.Array:
    filled = [each for each in tables if each]
    lengths = [len(each or ()) for each in tables]

    def joined(values: list[Any], blank: Any) -> tuple[np.ndarray, np.ndarray]:
        """One column of all the tables, and which of its entries stand for nothing."""
        parts = [
            np.broadcast_to(blank, (len(table), *np.shape(blank))) if each is None else each
            for table, each in zip(filled, values, strict=True)
        ]
        absent = np.array([each is None for each in values], bool).repeat([*map(len, filled)])
        return np.concatenate([np.asarray(blank)[None][:0], *parts]), absent

    def column(name: str, blank: Any) -> np.ndarray:
        return joined([getattr(table, name) for table in filled], blank)[0]

    def indices(name: str) -> pa.Array:
        values = column(name, NONE).astype(np.int32)
        return pa.array(values, mask=values == NONE)

    boxes = column("boxes", np.zeros(4)).astype(np.int32)
    vectors = chain.from_iterable(
        [None] * len(each) if each.appearance is None else map(np.ndarray.tobytes, each.appearance)
        for each in filled
    )
    fields = [
        pa.array(column("ids", 0)),
        pa.array(chain.from_iterable(each.counts for each in filled), pa.string()),
        pa.array([round(score, 4) for score in column("scores", 0.0).tolist()], pa.float64()),
        pa.array(column("areas", 0)),
        pa.ListArray.from_arrays(np.arange(0, boxes.size + 1, 4, dtype=np.int32), boxes.ravel()),
        indices("prompts"),
        indices("parents"),
        pa.array(column("class_names", None), pa.string()),
        pa.array(vectors, kind["appearance"].type),
    ]
    if "features" in kind.names:
        values, absent = joined(
            [None if t.features is None else t.feature_columns(features.NAMES) for t in filled],
            np.zeros(len(features.NAMES), np.float32),
        )
        fields.append(
            pa.StructArray.from_arrays([*values.T], features.NAMES, mask=pa.array(absent))
        )
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    failed = pa.array([each is None for each in tables], pa.bool_())
    return pa.ListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(fields, fields=kind), mask=failed
    )


def from_arrow(table: pa.Table) -> Iterator[Row]:
    """The columns that `table` has. With `masks`, it needs all `TABLE_COLUMNS`."""
    if "masks" not in table.column_names:
        yield from table.to_pylist()
        return
    for row, found in zip(table.drop_columns("masks").to_pylist(), mask_tables(table), strict=True):
        yield row if row["source"] is None else row | {"masks": found}


def mask_tables(table: pa.Table) -> Iterator[MaskTable]:
    """One for each row, without a Python object for each mask."""
    for batch in table.to_batches():
        every = batch["masks"].flatten()
        stored = {name: every.field(name) for name in every.type.names}
        stored = {name: values for name, values in stored.items() if values.null_count < len(every)}
        counts = every.field("counts").to_pylist()
        scores, areas = _numbers(every.field("score")), _numbers(every.field("area"))
        boxes = _numbers(every.field("bbox").flatten()).reshape(-1, 4).astype(float)
        names, values = _features(stored.get("features"))
        columns = {
            "prompts": _indices(stored.get("prompt")),
            "parents": _indices(stored.get("parent")),
            "features": values,
            "appearance": _vectors(stored.get("appearance")),
            "fixed_ids": _numbers(stored["id"]) if "id" in stored else None,
        }
        if "class_name" in stored:
            columns["class_names"] = np.array(stored["class_name"].to_pylist(), object)
        present = [(name, column) for name, column in columns.items() if column is not None]
        described = _is_valid(stored["appearance"]) if "appearance" in stored else None
        images = [*(batch[name] for name in TABLE_COLUMNS[:-1]), batch["masks"].value_lengths()]
        start = 0
        for name, width, height, source, length in zip(
            *(c.to_pylist() for c in images), strict=True
        ):
            part = slice(start, start := start + (length or 0))
            optional = {key: column[part] for key, column in present}
            if described is not None and not described[part].all():
                del optional["appearance"]
            yield MaskTable(
                name, (width, height), source, counts[part], scores[part], areas[part], boxes[part],
                feature_names=names, **optional,
            )  # fmt: skip


def _numbers(array: pa.Array) -> np.ndarray:
    """An Arrow array without nulls, for NumPy. `to_numpy` would import pandas."""
    return np.from_dlpack(array)


def _raw(array: pa.Array, kind: Any, width: int = 1) -> np.ndarray:
    """(n, width): the values of a fixed-width array. Those of its nulls mean nothing."""
    values = np.frombuffer(array.buffers()[1], kind, (array.offset + len(array)) * width)
    return values.reshape(-1, width)[array.offset :]


def _is_valid(array: pa.Array) -> np.ndarray:
    return _numbers(array.is_valid().cast(pa.uint8())) > 0


def _indices(array: pa.Array | None) -> np.ndarray | None:
    return None if array is None else np.where(_is_valid(array), _raw(array, "i4")[:, 0], NONE)


def _vectors(array: pa.Array | None) -> np.ndarray | None:
    return None if array is None else _raw(array, np.int8, APPEARANCE_LENGTH)


def _features(array: pa.Array | None) -> tuple[tuple[str, ...], np.ndarray | None]:
    if array is None:
        return (), None
    if pa.types.is_list(array.type):
        return migrations.FEATURES_1, _numbers(array.flatten()).reshape(len(array), -1)
    return tuple(array.type.names), np.column_stack([*map(_numbers, array.flatten())])
