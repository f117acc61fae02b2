"""What the adaptive search costs through `sos-ray label`, beside a fixed number of prompts."""

import tempfile
from pathlib import Path

import pyarrow.compute
import pyarrow.parquet
import typer

from benchmarks.common import command, first_images, table


def mean_prompts(run: Path) -> float:
    prompts = pyarrow.parquet.read_table(run / "labels", columns=["prompts"])["prompts"]
    return pyarrow.compute.mean(pyarrow.compute.list_value_length(prompts)).as_py()


def main(folder: Path, annotations: Path, presets: str = "fast,ranked", images: int = 12) -> None:
    """Takes the first images of ANNOTATIONS, which lie in FOLDER."""
    rows = {}
    with tempfile.TemporaryDirectory() as work:
        pool = first_images(annotations, images, Path(work))
        for preset in presets.split(","):
            row = {}
            for search, is_adaptive in ("fixed", "false"), ("adaptive", "true"):
                run = Path(work, preset, search)
                flags = "--preset", preset, f"--set=adaptive_search={is_adaptive}"
                done = command("label", folder, "--annotations", pool, "--out", run, *flags)
                row[f"{search}, seconds"] = 1 / done.output["images_per_second"]
                row[f"{search}, prompts"] = mean_prompts(run)
            rows[preset] = row | {"ratio": row["adaptive, seconds"] / row["fixed, seconds"]}
    table(rows)


if __name__ == "__main__":
    typer.run(main)
