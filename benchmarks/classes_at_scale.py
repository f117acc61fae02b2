"""`merge --find classes` on large pools, made by repeating a real run's rows under new names."""

import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import typer

from benchmarks.common import command, table
from sos_ray.formats import jsonio
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location
from sos_ray.store.run import Run
from sos_ray.store.shards import ROWS_PER_SHARD


def grow(source: Run, folder: Path, size: int, with_files: bool = False) -> Run:
    """A run of `size` images in `folder`/run. `with_files` links them in `folder`/images."""
    real, listing = list(source.shards.rows(source.progress().labeled)), source.listing()
    large, rows = Run.start(Location.of(folder) / "run", source.manifest), cycle(real)
    large.shards.append(real)
    files = {row["file_name"]: row["file_name"] for row in real}
    while missing := min(ROWS_PER_SHARD, size - len(listing.entries)):
        copies = []
        for row in islice(rows, missing):
            files[name := f"copy-{len(listing.entries)}.jpg"] = row["file_name"]
            listing.entries.append(entry := Entry(name, jsonio.stable_id(name), "copy"))
            copies.append(row | entry.row() | {"masks": replace(row["masks"], image=name)})
        large.shards.append(copies)
    large.save_listing(listing)
    for name, original in files.items() if with_files else ():
        (link := folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(listing.folder, original))
    return large


def main(run: Path, annotations: Path, sizes: str = "10000,100000") -> None:
    """RUN and ANNOTATIONS are as `benchmarks.classes` leaves them: run/ and mine.json."""
    results = {}
    for size in map(int, sizes.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            large = grow(Run(run), Path(folder), size)
            words = "--annotations", annotations, "--find", "classes", "--out", f"{folder}/out.json"
            done = command("merge", large.folder, *words)
            results[f"{size} images"] = {
                "seconds": done.seconds,
                "ms an image": 1000 * done.seconds / size,
                "peak MB": round(done.peak_mb),
                "pseudo": done.output["pseudo"],
            }
    table(results)


if __name__ == "__main__":
    typer.run(main)
