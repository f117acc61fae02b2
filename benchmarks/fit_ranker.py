"""Fit the rankers that the package ships for one preset's SAM: the users', and that for VOC."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

import sos_ray
from benchmarks.common import subset
from sos_ray.config import MergeSettings
from sos_ray.curation import fitting
from sos_ray.curation.ranker import Ranker, shipped_name
from sos_ray.executor import session
from sos_ray.formats import jsonio
from sos_ray.stages.pairing import examples, matched
from sos_ray.storage import Location
from sos_ray.store.run import Run

_OF_A_DOMAIN = 1 / 15  # of COCO's images: each has many objects, and more would outweigh COCO


def first(file: Path, count: int | None, work: Path) -> Path:
    content = json.loads(file.read_text())
    name = f"{file.parent.name}-{file.stem}{count or ''}.json"
    return subset(content, content["images"][:count], work / name)


def labeled(images: Path, truth: Path, run: Path, preset: str, **values: Any) -> Run:
    sos_ray.label(images, run, truth, preset=preset, **values)
    return Run(run)


def known_objects(run: Run, truth: Path, known: str | list[str] = "all") -> list[fitting.Example]:
    return examples(run, matched(run, run.listing(), truth, MergeSettings(known=known), False))


def for_users(coco: list[fitting.Example], others: list[fitting.Example], run: Run) -> Ranker:
    """With many classes, a ranker may go by their looks.

    SAM 2 finds fewer objects, so a larger share of them is kept. On images of another kind, the
    first SAM's own score does better than what is learned of them, and SAM 2's does worse.
    """
    recall, familiar = (0.72, None) if run.manifest.is_sam2() else (0.62, len(coco))
    recipe = fitting.Recipe(0.1, looks_scale=4, scene_scale=1, recall=recall)
    return fitting.fit(coco + others, [], recipe, familiar)


def main(
    data: Annotated[Path, typer.Argument(help="Holds images/ and fit.json, of COCO.")],
    work: Path,
    domains: Annotated[list[Path], typer.Argument(help="Each holds images/ and instances.json.")],
    preset: str = "ranked",
    images: int | None = None,
    embeddings: Path | None = None,
) -> None:
    truth, others = first(data / "fit.json", images, work), list[fitting.Example]()
    with session.kept_open():
        run = labeled(
            data / "images", truth, work / f"coco-{preset}", preset, embeddings=embeddings
        )
        count = round(_OF_A_DOMAIN * len(run.listing().entries))
        for each in domains:
            own, folder = (
                first(each / "instances.json", count, work),
                work / f"{each.name}-{preset}",
            )
            others += known_objects(labeled(each / "images", own, folder, preset), own)
    rankers = {
        True: fitting.fit(known_objects(run, truth, "voc"), []),
        False: for_users(known_objects(run, truth), others, run),
    }
    for voc, ranker in rankers.items():
        file = files("sos_ray.curation") / shipped_name(run.manifest.is_sam2(), voc)
        shipped = msgspec.structs.replace(ranker, origin="shipped")
        Location.of(str(file)).write(jsonio.document(shipped))
        print(file)


if __name__ == "__main__":
    typer.run(main)
