"""`score` for pseudo annotations, and `evaluate` for a model's results."""

from typing import Any

from sos_ray.config import EvaluateSettings, ScoreSettings
from sos_ray.evaluation.by_class import class_metrics
from sos_ray.evaluation.openworld import open_world_metrics
from sos_ray.evaluation.pseudo import count, figures, totals
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import results as results_files
from sos_ray.stages import Summary
from sos_ray.stages.inputs import read_annotations
from sos_ray.storage import Place


def score(merged: Place, truth: Place, **values: Any) -> Summary:
    """Precision, recall and F1 of the pseudo annotations. `values` are the `score` settings."""
    settings = ScoreSettings.of(values)
    objects = Truth.of(read_annotations(truth), settings)
    counts = count(read_annotations(merged), objects, settings.by_class)
    classes = {name: figures(each) for name, each in counts.by_class.items()}
    summary = {**totals(counts.by_image), "judged_by": objects.judged_by}
    return summary | {"classes": classes} if classes else summary


def evaluate(results: Place, truth: Place, **values: Any) -> Summary:
    """Mask AP and AR of a COCO results file. `values` are the `evaluate` settings."""
    settings = EvaluateSettings.of(values)
    objects = Truth.of(read_annotations(truth), settings)
    boxes_suffice = objects.judged_by == "boxes"
    detections = results_files.read(results, objects.dataset, boxes_suffice, settings.classes)
    if settings.classes:
        return {"judged_by": objects.judged_by} | class_metrics(detections, objects)
    metrics = open_world_metrics(detections, objects, settings.budget)
    return {**metrics, "judged_by": objects.judged_by}
