"""How what format version 1 stored is read today. Reading changes nothing on disk.

`label` writes a run's manifest and shards anew in the current format.
"""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from sos_ray.config import keys
from sos_ray.formats import images
from sos_ray.store import features

FEATURES_1 = features.NAMES[:48]
"""Version 1 stored features, and a ranker's numbers, as plain lists in this order."""

SHIPPED_OFFSETS_1 = {False: -1.2285, True: -0.8887}
"""Of its two shipped rankers, by whether for SAM 2. It chose between them by the weights' name."""

_VISIBLE_CHANGE = 8  # grey levels, on average


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had each setting under its short name."""
    settings = keys.nested(keys.dotted(stored["settings"]))
    return stored | {"settings": settings, "weights": keys.dotted(stored["weights"])}


def ranker(stored: dict[str, Any]) -> dict[str, Any]:
    lists = {"weight": "weights", "spread": "spreads", "usual": "usual"}
    lists["usual_spread"] = "usual_spreads"
    terms = {
        name: {key: stored[column][index] for key, column in lists.items()}
        for index, name in enumerate(FEATURES_1)
    }
    return stored | {"features": terms}


def rows(table: pa.Table, source: str) -> pa.Table:
    """With the columns that version 1 lacked. `source` is the run's segmenter."""
    if "error" in table.column_names:
        sources = [None if error else source for error in table["error"].to_pylist()]
    else:
        sources = [source] * len(table)
    # From bytes, since `pa.array` would import pandas, which takes longer than `status` does.
    texts = [(each or "").encode() for each in sources]
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    valid = np.packbits([each is not None for each in sources], bitorder="little")
    buffers = map(pa.py_buffer, (valid, offsets, b"".join(texts)))
    table = table.append_column(
        "source", pa.Array.from_buffers(pa.string(), len(table), [*buffers])
    )
    for name in ("appearance_model", "guide"):
        table = table.append_column(name, pa.nulls(len(table), pa.string()))
    return table


def is_stamp_1(stamp: str) -> bool:
    return stamp.count(":") == 1


def was_misread(data: bytes) -> bool:
    """Whether version 1 labeled another picture than this file shows, such as a black one.

    It dropped transparency, took deep colour by its top 8 bits, and scaled grey by its peak.
    Raises ImageError for a file that is refused now, such as one of several pages.
    """
    if data.startswith((b"\xff\xd8", b"BM")) or not (picture := images.decode(data)).converted:
        return False
    then = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if then.mode.startswith(("I", "F")):
        grey = np.nan_to_num(np.asarray(then, np.float32), posinf=0, neginf=0)
        grey = grey - min(0.0, float(grey.min()))
        bits = max(8, int(grey.max()).bit_length()) if (grey % 257).any() else 16
        scale = 255 if then.mode == "F" and grey.max() <= 1 else 2.0 ** (8 - bits)
        then = Image.fromarray((grey * scale).astype(np.uint8))
    before, now = (
        np.asarray(i.convert("RGB").resize((64, 64)), int) for i in (then, picture.image)
    )
    return bool(np.abs(before - now).mean() > _VISIBLE_CHANGE)
