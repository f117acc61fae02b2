"""The cost of small masks, in a small image and in a vast one."""

import timeit
from functools import partial

import typer

from benchmarks.common import table
from sos_ray import masks
from sos_ray.formats import polygons


def main() -> None:
    rows = {}
    for side in (1000, 10_000):
        rle = masks.to_rle(masks.rectangle([500, 500, 20, 20]), side, side)
        calls = {"decode, ms": masks.decode_box, "trace, ms": polygons.pieces}
        rows[f"{side**2 // 10**6} megapixels"] = {
            name: 50 * min(timeit.repeat(partial(call, rle), number=20, repeat=5))
            for name, call in calls.items()
        }
    table(rows)


if __name__ == "__main__":
    typer.run(main)
