"""`sos-ray label` here against another checkout of sos-ray, in turns on the same images."""

import shutil
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

import typer

from benchmarks.common import table, timed


def main(
    folder: Path, checkout: Path, presets: str = "fast,ranked", images: int = 6, repeats: int = 2
) -> None:
    """Takes the last images of FOLDER. Start-up is the command's time, less the images' own."""
    rows = {}
    with tempfile.TemporaryDirectory() as work:
        (pool := Path(work, "pool")).mkdir()
        for file in sorted(folder.iterdir())[-images:]:
            shutil.copy(file, pool)
        for preset in presets.split(","):
            runs: dict[str, list[tuple[float, float]]] = {"there": [], "here": []}
            for _ in range(repeats):
                for side, root in ("there", checkout), ("here", Path(__file__).parents[1]):
                    out = tempfile.mkdtemp(dir=work)
                    words = "label", pool, "--out", out, "--preset", preset, "--json"
                    with chdir(root):  # the command and its actors import from the current folder
                        done = timed("-m", "sos_ray", *words)
                    each = 1 / done.output["images_per_second"]
                    runs[side].append((each, done.seconds - images * each))
            for index, name in enumerate(("an image", "start-up")):
                row = {side: statistics.mean(run[index] for run in runs[side]) for side in runs}
                rows[f"{preset}, {name}, s"] = row | {"speed-up": row["there"] / row["here"]}
    table(rows)


if __name__ == "__main__":
    typer.run(main)
