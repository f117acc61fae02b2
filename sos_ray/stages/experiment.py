"""`run`: every stage in turn. A stage is skipped where its inputs and its output are unchanged."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from sos_ray.config import Settings
from sos_ray.config import files as settings
from sos_ray.errors import ImageError, InputError
from sos_ray.evaluation.truth import Truth
from sos_ray.executor import session
from sos_ray.formats import annotations as annotation_files
from sos_ray.formats import coco, images, jsonio, pool, results, unreceipted
from sos_ray.outputs import OutputFile, output_folder
from sos_ray.stages import Summary
from sos_ray.stages.evaluate import evaluate
from sos_ray.stages.inputs import made_from, read_annotations
from sos_ray.stages.label import label_together
from sos_ray.stages.merge import merge
from sos_ray.stages.predict import predict
from sos_ray.stages.recipe import Recipe
from sos_ray.stages.train import train
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder
from sos_ray.store.manifest import Manifest
from sos_ray.store.run import Run
from sos_ray.store.verdicts import Verdicts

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
    """Each way of labeling has a run of its own, so that going back to one costs nothing.

    One that exists is found by its manifest, since other releases name the same labels otherwise.
    """
    own = labels / jsonio.fingerprint(recipe.manifest.identity())
    for folder in sorted(_runs_in(labels), key=lambda folder: folder != own):
        with suppress(InputError):
            if not Manifest.read(folder / "manifest.json").differences(recipe.manifest):
                return folder
    return own


def _runs_in(labels: Location) -> list[Location]:
    files = labels.files(lambda part: part not in ("labels", "rankers", "damaged", "verdicts"))
    names = sorted(file.name for file in files if file.name.endswith("/manifest.json"))
    return [(labels / name).parent for name in names]


def _digest(place: Place | None) -> str | None:
    return None if place is None else annotation_files.digest(place)


def _is_readable(folder: Location, entry: pool.Entry) -> bool:
    try:
        return not entry.problem and bool(images.read(folder / entry.name, entry.size))
    except ImageError:
        return False


class _Record(msgspec.Struct):
    """What a stage was last given, and what it made."""

    inputs: str
    output: str
    summary: Summary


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
        self.metrics = self.out / "metrics.json"
        if "merge" in self.stages and (self.data.annotations or settings.merge.known != "all"):
            read_annotations(self.data.annotations, settings.merge.known)
        if (
            "merge" in self.stages
            and settings.merge.find != "objects"
            and not self.data.annotations
            and not any(Verdicts(each / "verdicts").names() for each in _runs_in(self.labels))
        ):
            raise InputError(
                f"merge.find {settings.merge.find} needs data.annotations, or verdicts"
            )
        if "predict" in self.stages:
            pool.image_folder(str(self.data.test_images))
        if "evaluate" in self.stages:
            Truth.of(annotation_files.read(str(self.data.truth)), settings.evaluate)
        if "train" in self.stages and not settings.train.is_detector and len(stages) > 3:
            raise InputError(
                f"train.preset {settings.train.preset} cannot predict: set until=train"
            )
        files = {"merge": self.merged, "predict": self.results, "evaluate": self.metrics}
        for stage in files.keys() & self.stages:
            self._claim(files[stage])
        if "train" in self.stages:
            model_folder.claim(output_folder(self.out / "model"))

    def _record_file(self, out: Location) -> OutputFile:
        recognise = partial(unreceipted.is_document, _Record)
        return OutputFile(self.out / "stages" / out.name, recognise=recognise)

    def _record(self, out: Location) -> _Record | None:
        file = self._record_file(out).location
        return jsonio.read(file, _Record) if file.is_file() and out.is_file() else None

    def _claim(self, out: Location) -> OutputFile:
        if record := self._record(out):
            OutputFile.vouch_for(out, record.output)
        recognisers = {
            self.merged: made_from(self.data.annotations),
            self.results: unreceipted.is_results,
        }
        read = self.data.annotations, self.data.truth
        return OutputFile(out, annotations=read, recognise=recognisers.get(out))

    def run(self) -> Summary:
        summary: Summary = {}
        failures: dict[str, str] = {}
        with session.kept_open():
            for stage in self.stages:
                log.info("Stage: %s", stage)
                summary[stage] = dict(getattr(self, stage)())
                failures |= summary[stage].pop("failures", {})
        return summary | {"failures": failures}

    def _once(
        self,
        out: Location,
        inputs: Any,
        stage: Callable[[], Summary],
        is_outdated: Callable[[Summary], bool] = lambda summary: False,
    ) -> Summary:
        before, key = self._record(out), jsonio.fingerprint(inputs)
        unchanged = before and (before.inputs, before.output) == (key, _digest(out))
        if before and unchanged and not is_outdated(before.summary):
            return before.summary | {"skipped": True}
        summary = stage()
        self._record_file(out).write(jsonio.document(_Record(key, str(_digest(out)), summary)))
        return summary

    def label(self) -> Summary:
        data, recipe = self.data, Recipe.of(self.settings.labeling)
        self.folder = run_folder(self.labels, recipe)
        if self.settings.method == "sam":
            return label_together({self.folder: recipe}, str(data.test_images), data.truth)[0]
        return label_together({self.folder: recipe}, str(data.images), data.subset)[0]

    def _labels(self) -> Any:
        progress = Run(self.folder).progress()
        rows = [(name, head.image_id, head.sha256) for name, head in progress.labeled.items()]
        guides = {name: head.guide for name, head in progress.labeled.items() if head.guide}
        return self.folder.name, rows, progress.failed, *[guides] * bool(guides)

    def merge(self) -> Summary:
        rules, annotations = self.settings.merge, self.data.annotations
        if self.settings.method == "mask-rcnn":
            return self._once(self.merged, [_digest(annotations), rules.known], self._originals)
        verdicts = Run(self.folder).verdicts
        for other in _runs_in(self.labels):  # so that other settings cost a person no work
            verdicts.take_in(Verdicts(other / "verdicts"))
        inputs = self._labels(), _digest(annotations), rules.identity(), *verdicts.names()
        return self._once(
            self.merged,
            inputs,
            lambda: merge(self.folder, self.merged, annotations, **dict(rules)),
            lambda _: rules.refit,
        )

    def _originals(self) -> Summary:
        dataset = read_annotations(self.data.annotations, self.settings.merge.known)
        dataset.annotations = [each for each in dataset.annotations if not each.pseudo]
        return {"file": str(self.merged), **coco.write_dataset(self._claim(self.merged), dataset)}

    def train(self) -> Summary:
        values = self.settings.train.model_dump(exclude_unset=True)
        if values.get("warm_start") is None:
            values["warm_start"] = self.settings.train.preset in ("auto", "dinov2")
        return train(self.merged, str(self.data.images), self.out / "model", **values)

    def predict(self) -> Summary:
        if self.settings.method == "sam":
            return self._once(self.results, self._labels(), self._masks_as_results)
        folder, truth = pool.image_folder(str(self.data.test_images)), self.data.truth
        rules = self.settings.predict
        model = model_folder.describe(model_folder.weights_file(self.out / "model"))
        entries = pool.list_pool(folder, annotation_files.read(truth) if truth else None)
        return self._once(
            self.results,
            [model.fingerprint, model.summary["worker_digests"], entries, rules.identity()],
            lambda: predict(self.out / "model", folder, self.results, truth, **dict(rules)),
            lambda summary: any(
                _is_readable(folder, entry)
                for entry in entries
                if entry.name in summary["failures"]
            ),
        )

    def _masks_as_results(self) -> Summary:
        """Every stored mask, which is how plain SAM is judged."""
        store = Run(self.folder)
        labeled = store.progress().labeled
        found = ((labeled[each.image].image_id, each) for each in store.shards.masks(labeled))
        count = results.write(self._claim(self.results), found)
        return {"file": str(self.results), "detections": count}

    def evaluate(self) -> Summary:
        file, truth, rules = self.metrics, str(self.data.truth), self.settings.evaluate

        def stage() -> Summary:
            metrics = evaluate(self.results, truth, **dict(rules))
            self._claim(file).write(jsonio.document(metrics))
            return metrics

        return self._once(file, [_digest(self.results), _digest(truth), rules.identity()], stage)
