"""`score` for pseudo annotations, and `evaluate` for a model's results."""

from typing import Any

from sos_ray.config import EvaluateSettings, ScoreSettings
from sos_ray.evaluation.openworld import open_world_metrics
from sos_ray.evaluation.pseudo import image_counts, totals
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import results as results_files
from sos_ray.formats.storage import Place
from sos_ray.pipeline import Summary
from sos_ray.pipeline.inputs import read_annotations


def score(merged: Place, truth: Place, **values: Any) -> Summary:
    """Precision, recall and F1 of the pseudo annotations. `values` are the `score` settings."""
    settings = ScoreSettings.of(values)
    objects = Truth.of(read_annotations(truth), settings)
    return totals(image_counts(read_annotations(merged), objects))


def evaluate(results: Place, truth: Place, **values: Any) -> Summary:
    """Open-world mask AP and AR of a COCO results file. `values` are the `evaluate` settings."""
    settings = EvaluateSettings.of(values)
    objects = Truth.of(read_annotations(truth), settings)
    detections = results_files.read(results, objects.dataset)
    return open_world_metrics(detections, objects, settings.budget)
