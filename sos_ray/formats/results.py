"""COCO results files: a list of scored masks."""

from collections import defaultdict
from typing import TypedDict

import msgspec

from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import coco, jsonio
from sos_ray.formats.run import Progress, Run
from sos_ray.formats.storage import Location, Place
from sos_ray.formats.stored import stored_masks

Detections = tuple[list[masks.Rle], list[float]]
"""One image's masks and their scores."""


class _Rle(TypedDict):
    size: list[int]
    counts: str | list[int]


class _Result(msgspec.Struct, gc=False):
    image_id: int
    score: float
    segmentation: list[list[float]] | _Rle


def read(place: Place, truth: coco.Dataset) -> dict[int, Detections]:
    """The detections of each image that has any. Each must be one of `truth`'s images."""
    file = Location.of(place)
    text = jsonio.read_text(file)
    if bytes(text[:100]).lstrip().startswith(b"{"):
        raise InputError(f"{file} is not a list of results. For a merged file, use `score`")
    groups = defaultdict(list)
    for result in jsonio.parse(text, list[_Result], file):
        groups[result.image_id].append(result)
    detections = {}
    for image_id, results in groups.items():
        if image_id not in truth.images:
            raise InputError(
                f"{file} has results for image {image_id}, which {truth.source} does not list. "
                "Give `predict` that file as --annotations, so that it uses its ids"
            )
        width, height = truth.size(image_id)
        try:
            rles = [masks.to_rle(result.segmentation, height, width) for result in results]
            if any(rle["size"] != [height, width] for rle in rles):
                raise ValueError(f"a mask's size is not the image's, {width} x {height}")
        except (TypeError, ValueError) as error:
            raise InputError(f"{file}: a segmentation of image {image_id}: {error}") from error
        detections[image_id] = rles, [result.score for result in results]
    return detections


def write(run: Run, out: Location) -> int:
    """A run's masks as results, which is how plain SAM is judged. Returns their number."""
    labeled = Progress.of(run.listing().entries, run.shards.heads()).labeled
    results = (
        {
            "image_id": labeled[name].image_id,
            "category_id": 1,
            "score": score,
            "segmentation": found.rle(index),
        }
        for name, found in stored_masks(run.shards, labeled)
        for index, score in enumerate(found.scores.tolist())
    )
    with out.writing() as file:
        return jsonio.write_list(file, results)
