"""`predict`: a trained model over a folder, as COCO results."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

from sos_ray.config import PredictSettings
from sos_ray.formats import jsonio, pool
from sos_ray.formats import model as model_folder
from sos_ray.formats.storage import Location, Place, output_file
from sos_ray.pipeline import Summary, session
from sos_ray.pipeline.inputs import read_annotations
from sos_ray.pipeline.meter import Meter


def _build(file: Location, settings: PredictSettings, device: str) -> Any:
    from sos_ray.detector.inference import Detector
    from sos_ray.pipeline.resources import check_visible

    check_visible(file)
    return Detector.load(file, **dict(settings) | {"device": device})


def predict(
    model: Place, images: Place, out: Place, annotations: Place | None = None, **values: Any
) -> Summary:
    """With `annotations`, take that file's images and ids. `values` are the `predict` settings."""
    settings, file = PredictSettings.of(values), model_folder.weights_file(model)
    model_folder.describe(file, "mask-rcnn")
    folder = pool.image_folder(images)
    target = output_file(out, annotations, file)
    entries = pool.list_pool(folder, read_annotations(annotations) if annotations else None)
    failures = {entry.name: entry.problem for entry in entries if entry.problem}
    todo = [entry for entry in entries if not entry.problem]
    summary = {"file": str(target), "images": len(entries), "detections": 0}

    def results() -> Iterator[dict[str, Any]]:
        with session.connected():
            from sos_ray.pipeline.mapping import map_images

            tasks = map_images(partial(_build, file, settings), folder, todo, settings)
            with closing(tasks), Meter("predict", len(todo)) as meter:
                for rows in tasks:
                    meter.advance(len(rows))
                    for row in rows:
                        if "error" in row:
                            failures[row["file_name"]] = row["error"]
                        image = {"image_id": row["image_id"], "file_name": row["file_name"]}
                        for result in row.get("results", ()):
                            yield image | {"category_id": 1} | result

    with target.writing() as stream:
        summary["detections"] = jsonio.write_list(stream, results() if todo else ())
    return summary | {"failed": len(failures), "failures": failures}
