"""Label the objects that nobody annotated, and train a class-agnostic Mask R-CNN on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sos_ray.errors import InputError

if TYPE_CHECKING:
    from sos_ray.detector.inference import Detector
    from sos_ray.labeling.labeler import Labeler
    from sos_ray.pipeline.convert import convert, export
    from sos_ray.pipeline.demo import demo
    from sos_ray.pipeline.evaluate import evaluate, score
    from sos_ray.pipeline.experiment import run
    from sos_ray.pipeline.label import label
    from sos_ray.pipeline.merge import merge
    from sos_ray.pipeline.predict import predict
    from sos_ray.pipeline.report import write_report
    from sos_ray.pipeline.status import status
    from sos_ray.pipeline.study import study
    from sos_ray.pipeline.train import train

# Imported at first use, because most of them bring in torch or Ray.
_HOMES = {
    "Detector": "detector.inference",
    "Labeler": "labeling.labeler",
    "convert": "pipeline.convert",
    "demo": "pipeline.demo",
    "evaluate": "pipeline.evaluate",
    "export": "pipeline.convert",
    "label": "pipeline.label",
    "merge": "pipeline.merge",
    "predict": "pipeline.predict",
    "run": "pipeline.experiment",
    "score": "pipeline.evaluate",
    "status": "pipeline.status",
    "study": "pipeline.study",
    "train": "pipeline.train",
    "write_report": "pipeline.report",
}

__all__ = [
    "Detector", "InputError", "Labeler", "convert", "demo", "evaluate", "export", "label", "merge",
    "predict", "run", "score", "status", "study", "train", "write_report",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sos_ray' has no attribute {name!r}")
    return getattr(import_module(f"sos_ray.{_HOMES[name]}"), name)
