"""Cross-validation of the rankers' recipes, on the images that the shipped ones are fitted to.

It takes the runs that `benchmarks.fit_ranker` leaves in WORK, and so needs no model.
"""

import json
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer

import sos_ray
from benchmarks.common import subset, table
from benchmarks.fit_ranker import for_users, known_objects
from sos_ray.curation import fitting
from sos_ray.curation.ranker import Ranker
from sos_ray.evaluation.pseudo import figures
from sos_ray.formats import coco
from sos_ray.formats.classes import known_ids
from sos_ray.store.run import Run

_FOLDS = 4

Fit = Callable[[list[fitting.Example]], Ranker]


def _counts(run: Run, truth: Path, taught: list[str], known: list[str], fit: Fit) -> np.ndarray:
    """Fitted to the classes `taught`, and scored on those not `known`, in the other images."""
    content, examples = json.loads(truth.read_text()), known_objects(run, truth, taught)
    total, merged = np.zeros(3, int), truth.with_name("merged.json")
    for fold in range(_FOLDS):
        held = content["images"][fold::_FOLDS]
        names = {each["file_name"] for each in held}
        ranker = fit([each for each in examples if each.found.image not in names])
        with patch.object(Ranker, "shipped", return_value=ranker):
            sos_ray.merge(str(run.folder), merged, truth, known=known, ranker="shipped")
        score = sos_ray.score(
            merged, subset(content, held, truth.with_name("held.json")), known=known
        )
        total += [score[key] for key in ("pseudo", "objects", "matches")]
    return total


def main(work: Path, domains: list[str], preset: str = "ranked") -> None:
    """DOMAINS are the names of the other data sets' folders."""
    run, *runs = (Run(work / f"{name}-{preset}") for name in ("coco", *domains))
    others = [
        each for own in runs for each in known_objects(own, Path(str(own.listing().annotations)))
    ]
    dataset = coco.read(truth := Path(str(run.listing().annotations)))
    voc, used = known_ids(dataset, "voc"), {each.category_id for each in dataset.annotations}
    names = {each["id"]: each["name"] for each in dataset.categories if each["id"] in used}
    of_voc, rest = (
        [names[n] for n in sorted(names) if (n in voc) == side] for side in (True, False)
    )

    def few(examples: list[fitting.Example]) -> Ranker:
        return fitting.fit(examples, [])

    def many(examples: list[fitting.Example]) -> Ranker:
        return for_users(examples, others, run)

    halves = [of_voc + rest[::2], of_voc + rest[1::2]]
    rows = {
        "VOC's ranker": _counts(run, truth, of_voc, of_voc, few),
        "The users' ranker": _counts(run, truth, of_voc + rest, of_voc, many),
        "VOC's, on classes left out": sum(_counts(run, truth, of_voc, h, few) for h in halves),
        "The users', on classes left out": sum(_counts(run, truth, h, h, many) for h in halves),
    }
    table({name: figures(np.asarray(counts)) for name, counts in rows.items()})


if __name__ == "__main__":
    typer.run(main)
