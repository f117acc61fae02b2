"""Finding a user's classes from a few annotated images, beside matching to class means."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

import sos_ray
from benchmarks.common import subset, table
from sos_ray import masks
from sos_ray.curation.naming import separate
from sos_ray.executor import session
from sos_ray.formats import coco, examples
from sos_ray.store.run import Run

_SAM_FLOORS = 0, 0.5, 0.7, 0.8, 0.9  # the baseline gets the one that suits it best

Content = dict[str, Any]
Images = list[dict[str, Any]]


def splits(kind: str, data: Path) -> Iterator[tuple[Content, Images, Images]]:
    """All of the truth, the images that count as annotated, and those to score."""
    if kind == "facade":
        train, test = (json.loads((data / f"{n}.json").read_text()) for n in ("train", "test"))
        both = train | {key: train[key] + test[key] for key in ("images", "annotations")}
        yield both, train["images"][:5], test["images"]
        return
    content = json.loads((data / "instances.json").read_text())
    images = sorted(content["images"], key=lambda image: image["id"])
    if kind == "nuts":
        for seed in range(5):
            shuffled = [images[n] for n in np.random.default_rng(seed).permutation(len(images))]
            yield content, shuffled[:4], shuffled[4:]
    elif kind == "nuclei":
        yield content, images[:3], images[3::4]
    else:
        counts = Counter(each["category_id"] for each in content["annotations"])
        commonest = dict(counts.most_common(10))
        objects = [each for each in content["annotations"] if each["category_id"] in commonest]
        shown = {each["image_id"] for each in objects}
        annotated = [image for image in images[::2] if image["id"] in shown][:30]
        yield content | {"annotations": objects}, annotated, images[1::2]


def by_class_means(run: Path, annotated: Path, truth: Path, min_score: float) -> float:
    """The F1 of naming the same masks by cosine to each class's mean, at its best cut-off."""
    store, known, wanted = Run(run), coco.read(annotated), coco.read(truth)
    tables = {each.image: each for each in store.shards.masks(store.progress().labeled)}
    sums: dict[str, Any] = {}
    for example in examples.examples_of(known, {n: i for i, n in known.names.items()}):
        found = tables[example.name]
        overlaps = masks.iou([each.rle(found.size) for each in example.objects], found.rles)
        for name, row in zip(example.classes, overlaps, strict=True):
            if row.max(initial=0) >= 0.5:
                sums[name] = sums.get(name, 0) + found.directions[row.argmax()]
    means = np.array([total / np.linalg.norm(total) for total in sums.values()])
    scores, hits, objects = [], [], 0
    for example in examples.examples_of(wanted, {n: i for i, n in wanted.names.items()}):
        objects += len(example.objects)
        found = tables[example.name]
        if not len(found := found.take(np.flatnonzero(found.scores >= min_score))):
            continue
        cosines = found.directions @ means.T
        found = replace(
            found, scores=cosines.max(1), class_names=np.array([*sums])[cosines.argmax(1)]
        )
        found = found.take(np.argsort(-found.scores))
        found = found.take(separate(found.rles, found.class_names, 0.3))
        overlaps = masks.iou(found.rles, [each.rle(found.size) for each in example.objects])
        right = (overlaps >= 0.5) & (found.class_names[:, None] == np.array(example.classes, str))
        scores += found.scores.tolist()
        hits += right.any(1).tolist()
    ranked = np.array(hits)[np.argsort(scores)[::-1]]
    return float((200 * ranked.cumsum() / (np.arange(1, len(ranked) + 1) + objects)).max())


def main(
    kind: str,
    data: Path,
    work: Path,
    preset: str = "fast",
    steered: bool = True,
    embeddings: Path | None = None,
) -> None:
    """KIND is nuts, facade, nuclei or coco, and DATA that set's folder."""
    rows = {}
    with session.kept_open():
        for number, (content, annotated, tested) in enumerate(splits(kind, data)):
            own = work / f"{kind}-{preset}-{number}"
            mine, truth, pool = (
                subset(content, images, own / f"{name}.json")
                for name, images in (
                    ("mine", annotated),
                    ("truth", tested),
                    ("pool", annotated + tested),
                )
            )
            run = own / "run" if steered else work / f"{kind}-{preset}-unsteered"
            values = {
                "preset": preset,
                "embeddings": embeddings,
                "examples": mine if steered else None,
            }
            sos_ray.label(data / "images", run, pool, **values)
            merged = sos_ray.merge(run, own / "merged.json", mine, find="classes")
            score = sos_ray.score(own / "merged.json", truth)
            rows[f"split {number}"] = {key: score[key] for key in ("precision", "recall", "f1")} | {
                "expected f1": merged["expected"]["f1"],
                "class means' f1": max(by_class_means(run, mine, truth, s) for s in _SAM_FLOORS),
            }
    means = {key: float(np.mean([row[key] for row in rows.values()])) for key in rows["split 0"]}
    table(rows | {"mean": means})


if __name__ == "__main__":
    typer.run(main)
