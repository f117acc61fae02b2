"""`run`: every stage in turn. A stage is skipped where its inputs and its output are unchanged."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from typing import Any

from sos_ray.config import Settings
from sos_ray.errors import InputError
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco, jsonio, pool, results, settings
from sos_ray.formats import model as model_folder
from sos_ray.formats.run import Progress, Run
from sos_ray.formats.storage import Location, Place, output_file, output_folder
from sos_ray.pipeline import Summary, session
from sos_ray.pipeline.evaluate import evaluate
from sos_ray.pipeline.inputs import read_annotations
from sos_ray.pipeline.label import Recipe, label_together
from sos_ray.pipeline.merge import merge
from sos_ray.pipeline.predict import predict
from sos_ray.pipeline.train import train

log = logging.getLogger(__name__)

_STAGES = {
    "sos": ("label", "merge", "train", "predict", "evaluate"),
    "mask-rcnn": ("merge", "train", "predict", "evaluate"),
    "sam": ("label", "predict", "evaluate"),
}
_ORDER = _STAGES["sos"]


def run(config: Place, changes: Iterable[str] = ()) -> Summary:
    """Carry out the experiment in the YAML file `config`. `changes` are `KEY=VALUE` texts."""
    return Experiment(settings.load(config, changes)).run()


def run_folder(labels: Location, recipe: Recipe) -> Location:
    """Each way of labeling has a run of its own, so that going back to one costs nothing."""
    return labels / jsonio.fingerprint(recipe.manifest.identity())


def _digest(place: Place | None) -> str | None:
    return None if place is None else hashlib.sha256(Location.of(place).read_input()).hexdigest()


class Experiment:
    def __init__(self, settings: Settings, labels: Location | None = None) -> None:
        """Checks all that can be checked before hours are spent. `labels` holds the runs."""
        self.settings, self.data = settings, settings.data
        if settings.out is None:
            raise InputError("out is not set: name the folder to write, or give --out")
        self.out = output_folder(settings.out)
        self.labels = labels or self.out / "labels"
        self.merged, self.results = self.out / "merged.json", self.out / "results.json"
        stages = _ORDER[: _ORDER.index(settings.until) + 1]
        if self.data.test_images is None and settings.method != "sam":
            stages = stages[:3]
        elif self.data.truth is None:
            stages = stages[:4]
        self.stages = [stage for stage in stages if stage in _STAGES[settings.method]]
        needed = {"sos": ["images"], "mask-rcnn": ["images", "annotations"], "sam": ["test_images"]}
        for key in [*needed[settings.method], *["test_images"] * bool(self.data.truth)]:
            if getattr(self.data, key) is None:
                raise InputError(f"data.{key} is not set")
        for file in (self.merged, self.results):
            output_file(file, self.data.annotations, self.data.truth)
        if "merge" in self.stages and (self.data.annotations or settings.merge.known != "all"):
            read_annotations(self.data.annotations, settings.merge.known)
        if "predict" in self.stages:
            pool.image_folder(str(self.data.test_images))
        if "evaluate" in self.stages:
            Truth.of(coco.read(str(self.data.truth)), settings.evaluate)
        if "train" in self.stages and settings.train.preset != "mask-rcnn" and len(stages) > 3:
            raise InputError("only train.preset mask-rcnn can predict: set until=train")

    def run(self) -> Summary:
        summary: Summary = {}
        failures: dict[str, str] = {}
        with session.kept_open():
            for stage in self.stages:
                log.info("Stage: %s", stage)
                summary[stage] = dict(getattr(self, stage)())
                failures |= summary[stage].pop("failures", {})
        return summary | {"failures": failures}

    def _once(self, out: Location, inputs: Any, stage: Callable[[], Summary]) -> Summary:
        record, key = self.out / "stages" / out.name, jsonio.fingerprint(inputs)
        before = jsonio.read(record) if record.is_file() and out.is_file() else {}
        if before.get("inputs") == key and before["output"] == _digest(out):
            return before["summary"] | {"skipped": True}
        summary = stage()
        jsonio.write(record, {"inputs": key, "output": _digest(out), "summary": summary})
        return summary

    def label(self) -> Summary:
        data, recipe = self.data, Recipe.of(self.settings.label)
        self.folder = run_folder(self.labels, recipe)
        if self.settings.method == "sam":
            return label_together({self.folder: recipe}, str(data.test_images), data.truth)[0]
        return label_together({self.folder: recipe}, str(data.images), data.subset)[0]

    def _labels(self) -> Any:
        store = Run(self.folder)
        progress = Progress.of(store.listing().entries, store.shards.heads())
        rows = [(name, head.image_id, head.sha256) for name, head in progress.labeled.items()]
        return self.folder.name, rows, progress.failed

    def merge(self) -> Summary:
        rules, annotations = self.settings.merge, self.data.annotations
        if self.settings.method == "mask-rcnn":
            return self._once(self.merged, [_digest(annotations), rules.known], self._originals)
        if rules.refit:
            (self.out / "stages" / self.merged.name).delete()
        inputs = self._labels(), _digest(annotations), rules.recipe()
        return self._once(
            self.merged, inputs, lambda: merge(self.folder, self.merged, annotations, **dict(rules))
        )

    def _originals(self) -> Summary:
        dataset = read_annotations(self.data.annotations, self.settings.merge.known)
        return {"file": str(self.merged), **coco.write_dataset(self.merged, dataset)}

    def train(self) -> Summary:
        values = dict(self.settings.train)
        return train(self.merged, str(self.data.images), self.out / "model", **values)

    def predict(self) -> Summary:
        if self.settings.method == "sam":
            return self._once(self.results, self._labels(), self._masks_as_results)
        images, truth, rules = str(self.data.test_images), self.data.truth, self.settings.predict
        model = model_folder.describe(model_folder.weights_file(self.out / "model"))
        entries = pool.list_pool(pool.image_folder(images), coco.read(truth) if truth else None)
        return self._once(
            self.results,
            [model.fingerprint, model.summary["worker_digests"], entries, rules.recipe()],
            lambda: predict(self.out / "model", images, self.results, truth, **dict(rules)),
        )

    def _masks_as_results(self) -> Summary:
        return {
            "file": str(self.results),
            "detections": results.write(Run(self.folder), self.results),
        }

    def evaluate(self) -> Summary:
        file, truth, rules = self.out / "metrics.json", str(self.data.truth), self.settings.evaluate

        def stage() -> Summary:
            jsonio.write(file, metrics := evaluate(self.results, truth, **dict(rules)))
            return metrics

        return self._once(file, [_digest(self.results), _digest(truth), rules.recipe()], stage)
