"""Bottom-up segmentation: on nuclei, on photographs, and its mean shift."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from scipy import ndimage
from skimage import feature, filters, segmentation
from sklearn.cluster import MeanShift
from sklearn.metrics import adjusted_rand_score

import sos_ray
from benchmarks.common import half, subset, table
from sos_ray import masks
from sos_ray.executor import session
from sos_ray.formats import coco
from sos_ray.formats.images import from_source
from sos_ray.models.pixelnet.network import load_network
from sos_ray.proposals.bottom_up.meanshift import mean_shift

app = typer.Typer()

_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def watershed(file: Path) -> list[masks.Rle]:
    """Otsu's threshold, with the rarer side as the objects, split at the distance map's peaks."""
    grey = ndimage.gaussian_filter(np.asarray(from_source(file).convert("L"), float), 1)
    inside = grey > filters.threshold_otsu(grey)
    inside = ndimage.binary_fill_holes(inside if inside.mean() < 0.5 else ~inside)
    distance, seeds = ndimage.distance_transform_edt(inside), np.zeros(grey.shape, int)
    peaks = feature.peak_local_max(ndimage.gaussian_filter(distance, 2), 5, exclude_border=False)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distance, seeds, mask=inside)
    return [masks.encode(labels == n) for n in np.unique(labels)[1:] if (labels == n).sum() >= 10]


def scored(run: Path, truth: Path, **values: Any) -> dict[str, float]:
    sos_ray.merge(run, run.with_suffix(".json"), **values)
    return _figures(run.with_suffix(".json"), truth)


def _figures(file: Path, truth: Path) -> dict[str, float]:
    score = sos_ray.score(file, truth)
    return {key: score[key] for key in ("per_image", "precision", "recall", "f1")}


@app.command()
def nuclei(data: Path, work: Path, embeddings: Path | None = None) -> None:
    """Every fourth image by id is held out."""
    content, images, model = (
        json.loads((data / "instances.json").read_text()),
        data / "images",
        work / "model",
    )
    ordered = sorted(content["images"], key=lambda image: image["id"])
    test = subset(content, ordered[3::4], work / "test.json")
    train = subset(content, [i for i in ordered if i not in ordered[3::4]], work / "train.json")
    rows = {}
    with session.kept_open():
        started = time.perf_counter()
        if sos_ray.train(train, images, model, preset="bottom-up")["trained"]:
            print(f"Training took {(time.perf_counter() - started) / 60:.1f} minutes")
        for name, refine in (("bottom-up", True), ("bottom-up, unrefined", False)):
            sos_ray.label(images, work / name, test, preset="bottom-up", model=model, refine=refine)
            rows[name] = scored(work / name, test)
        table(rows)
        for preset in ("ranked", "authors"):
            sos_ray.label(images, work / preset, test, preset=preset, embeddings=embeddings)
            rows[f"{preset}, no cap"] = scored(work / preset, test, max_per_image=10_000)
    found = [
        {"image_id": image["id"], "pseudo": True, "segmentation": rle}
        for image in ordered[3::4]
        for rle in watershed(images / image["file_name"])
    ]
    found = [each | {"id": number} for number, each in enumerate(found, 1)]
    (work / "otsu.json").write_text(json.dumps({"images": ordered[3::4], "annotations": found}))
    table(rows | {"Otsu and watershed": _figures(work / "otsu.json", test)})


@app.command()
def photographs(data: Path, work: Path, images: int = 20, iterations: int = 600) -> None:
    """Recall at IoU 0.5 by size, of all segments, on the `test` half after training on `dev`."""
    folder, model, test = data / "images", work / "model", half(data, "test", work, images)
    truth, rows = coco.read(test), {}
    with session.kept_open():
        sos_ray.train(
            half(data, "dev", work), folder, model, preset="bottom-up", iterations=iterations
        )
        for name, refine in (("unrefined", False), ("refined", True)):
            values = {"preset": "bottom-up", "model": model, "refine": refine, "min_score": 0}
            sos_ray.label(folder, work / name, test, **values)
            merged = coco.read(
                sos_ray.merge(work / name, work / f"{name}.json", levels="both")["file"]
            )
            objects = [each for each in truth.annotations if not each.crowd]
            best = np.zeros(len(objects))
            for n, each in enumerate(objects):
                size = truth.size(each.image_id)
                rles = [other.rle(size) for other in merged.by_image[each.image_id]]
                best[n] = masks.iou([each.rle(size)], rles).max(initial=0)
            areas = np.array([each.area for each in objects])
            rows[name] = {"per image": len(merged.annotations) / images}
            for size_name, (low, high) in _SIZES.items():
                chosen = (areas >= low) & (areas < high)
                rows[name][f"{size_name} ({chosen.sum()})"] = 100 * (best[chosen] >= 0.5).mean()
    table(rows)


def _both_ways(features: torch.Tensor) -> tuple[float, float, float]:
    """Our seconds, scikit-learn's, and the adjusted Rand index of the two clusterings.

    scikit-learn gets the signs aligned, and as many seeds as ours may use. Its own choices are
    every feature, which is far slower, or bins, which fail in 30 dimensions.
    """
    started = time.perf_counter()
    labels, modes = mean_shift(features)
    ours = time.perf_counter() - started
    aligned = (features * (features * modes[labels]).sum(1, keepdim=True).sign()).numpy()
    seeds = aligned[np.random.default_rng(0).permutation(len(aligned))[:512]]
    started = time.perf_counter()
    theirs = MeanShift(bandwidth=0.4**0.5, seeds=seeds).fit_predict(aligned)
    return ours, time.perf_counter() - started, adjusted_rand_score(labels, theirs)


@app.command()
def clustering(model: Path, files: list[Path]) -> None:
    """On the features of the objects' pixels: island by island as `label` does, and all at once."""
    network = load_network(model, "bottom-up", torch.device("cpu"))
    groups, rows = {"by island": [], "by image": []}, {}
    for file in files:
        out = network.infer(from_source(file), 2 * network.field)
        islands, count = ndimage.label(out.annotated[0] >= 0)
        groups["by island"] += [out.features[0][islands == n] for n in range(1, count + 1)]
        groups["by image"].append(out.features[0][islands > 0])
    _both_ways(groups["by island"][0])
    for name, sets in groups.items():
        ours, theirs, agreement = np.array([_both_ways(each) for each in sets]).T
        rows[name] = {
            "sets": len(sets),
            "seconds": ours.sum(),
            "speed-up": theirs.sum() / ours.sum(),
            "adjusted Rand index": np.average(agreement, weights=list(map(len, sets))),
        }
    table(rows)


if __name__ == "__main__":
    app()
