"""`predict`: a trained model over a folder, as COCO results."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sos_ray import executor
from sos_ray.config import PredictSettings
from sos_ray.config.train import DETECTORS
from sos_ray.formats import coco, pool, results, unreceipted
from sos_ray.formats.classes import ids_in
from sos_ray.outputs import OutputFile
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder
from sos_ray.table import MaskTable


def _build(file: Location, settings: PredictSettings, device: str) -> Any:
    from sos_ray.models.mmdet.inference import Detector

    return Detector.load(file, **dict(settings) | {"device": device})


def predict(
    model: Place, images: Place, out: Place, annotations: Place | None = None, **values: Any
) -> Summary:
    """With `annotations`, take that file's images and ids. `values` are the `predict` settings."""
    settings, file = PredictSettings.of(values), model_folder.weights_file(model)
    classes = model_folder.describe(file, *DETECTORS).classes
    folder = pool.image_folder(images)
    target = OutputFile(out, file, annotations=[annotations], recognise=unreceipted.is_results)
    dataset = read_annotations(annotations)
    entries = pool.list_pool(folder, dataset if annotations else None)
    failures = {entry.name: entry.problem for entry in entries if entry.problem}
    todo = [entry for entry in entries if not entry.problem]
    pace: dict[str, float | None] = {"images_per_second": None}

    def detected() -> Iterator[tuple[coco.Id, MaskTable]]:
        build = partial(_build, file, settings)
        job = executor.ImageJob("predict", build, folder, todo, settings, files=(file,))
        with executor.mapped(job) as rows:
            for row in rows:
                if "error" in row:
                    failures[row["file_name"]] = row["error"]
                else:
                    record = dataset.images.get(row["image_id"])
                    yield record.written_id if record else row["image_id"], row["masks"]
            pace["images_per_second"] = rows.meter.rate

    detections = results.write(target, detected() if todo else (), ids_in(dataset, classes))
    return {
        "file": str(target),
        "images": len(entries),
        "detections": detections,
        **pace,
        "failed": len(failures),
        "failures": failures,
    }
