"""`study`: several priors and settings over one pool, compared by their pseudo labels."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Any

from sos_ray.config import ScoreSettings, Settings
from sos_ray.config import files as settings_files
from sos_ray.config.label import PRIOR_SOURCES
from sos_ray.errors import InputError
from sos_ray.evaluation.pseudo import count, intervals, totals
from sos_ray.evaluation.truth import Truth
from sos_ray.executor import session
from sos_ray.formats import annotations as annotation_files
from sos_ray.formats import coco, jsonio, unreceipted
from sos_ray.outputs import Output, output_folder
from sos_ray.report import comparison, plots
from sos_ray.stages import Summary
from sos_ray.stages.experiment import Experiment, run_folder
from sos_ray.stages.label import label_together
from sos_ray.stages.recipe import Recipe
from sos_ray.stages.train import train
from sos_ray.storage import Location, Place

log = logging.getLogger(__name__)


def study(config: Place, changes: Iterable[str] = ()) -> Summary:
    """Carry out the study in the YAML file `config`. `changes` are `KEY=VALUE` texts."""
    changes = list(changes)
    base = settings_files.load(config, changes)
    if not (base.out and base.data.images and base.data.annotations):
        raise InputError("a study needs out, data.images and data.annotations")
    if base.study.train and not base.data.truth:
        raise InputError("study.train needs data.test_images and data.truth")
    out = output_folder(base.out)
    output = Output(out, "study", _is_unreceipted).check(["study.json", "study.md", "study.svg"])
    arms = arm_settings(config, changes, base, out)
    experiments = {name: Experiment(arm, out / "labels") for name, arm in arms.items()}
    annotations = annotation_files.read(base.data.annotations)
    truths = {
        name: Truth.of(annotations, ScoreSettings(known=arm.merge.known))
        for name, arm in arms.items()
    }
    rows, failures = {}, dict[str, str]()
    with session.kept_open():
        if any(arm.label.prior.source == str(out / "unet") for arm in arms.values()):
            rules = base.study.unet | {"preset": "unet", "known": base.merge.known}
            train(base.data.annotations, base.data.images, out / "unet", **rules)
        _label(arms.values(), out / "labels")
        for name, experiment in experiments.items():
            log.info("Arm: %s", name)
            summary = experiment.run()
            failures |= summary["failures"]
            counts = count(coco.read(experiment.merged), truths[name]).by_image
            rows[name] = totals(counts) | intervals(counts, base.study.resamples)
            if metrics := summary.get("evaluate"):
                rows[name] |= {f"detector_{key}": metrics[key] for key in ("ap", "ar100", "f1")}
    with output:
        output.write("study.json", jsonio.document(rows))
        output.write("study.md", comparison.table(rows).encode())
        output.write("study.svg", comparison.plot(rows))
    log.info("\n%s", comparison.table(rows))
    files = {"table": str(out / "study.md"), "plot": str(out / "study.svg")}
    return {"arms": rows, **files, "failures": failures}


def _is_unreceipted(file: Location) -> bool:
    """The table shows that the figures beside it are a study's."""
    figures, table = file.parent / "study.json", file.parent / "study.md"
    if not (figures.is_file() and unreceipted.is_document(comparison.Rows, figures)):
        return False
    try:
        agree = table.read() == comparison.table(jsonio.read(figures)).encode()
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False
    return agree and (file.name != "study.svg" or plots.is_plot(file.read()))


def arm_settings(
    config: Place, changes: list[str], base: Settings, out: Location
) -> dict[str, Settings]:
    return {
        name: settings_files.load(config, changes, values=_completed(base, out, name, values))
        for name, values in _arms(base).items()
    }


def _arms(base: Settings) -> dict[str, dict[str, Any]]:
    """Each prior and each named arm, under each combination of the varied settings."""
    study = base.study
    named = {prior: {"label.prior": prior} for prior in study.priors} | study.arms
    if not (named or study.vary) or not all(study.vary.values()):
        raise InputError("a study needs study.priors, study.arms or study.vary to compare")
    arms = {}
    for (name, values), *chosen in product((named or {"": {}}).items(), *study.vary.values()):
        varied = dict(zip(study.vary, chosen, strict=True))
        title = [name, *(f"{key.rpartition('.')[2]}={value}" for key, value in varied.items())]
        arms[" ".join(title).strip()] = values | varied
    return arms


def _completed(base: Settings, out: Location, name: str, values: dict[str, Any]) -> dict[str, Any]:
    """An arm's own values, after those that the study supplies."""
    own = settings_files.flattened(values)
    if shared := [key for key in own if key.startswith("data.") or key in ("out", "until")]:
        raise InputError(f"study: the arm {name} sets {shared[0]}, which all arms share")
    supplied: dict[str, Any] = {
        "out": str(out / "arms" / jsonio.fingerprint(name)),
        "until": "evaluate" if base.study.train else "merge",
        "train.iterations": max(1, round(base.train.steps * base.study.schedule)),
    }
    if PRIOR_SOURCES.get(prior := own.get("label.prior.name", "")) == PRIOR_SOURCES["gt"]:
        known = own.get("merge.known", base.merge.known)
        supplied |= {"label.prior.source": base.data.annotations, "label.prior.known": known}
    elif prior == "unet":
        supplied["label.prior.source"] = str(out / "unet")
    return supplied | own


def _label(arms: Iterable[Settings], labels: Location) -> None:
    """One pass over the pool for all the arms that can share an encoding."""
    groups: dict[Any, dict[Place, Recipe]] = defaultdict(dict)
    for arm in arms:
        if arm.method == "sos":
            recipe = Recipe.of(arm.labeling)
            shared = tuple(arm.label.values()[key] for key in arm.label.shared)
            first = groups[shared].setdefault(run_folder(labels, recipe), recipe).settings
            if first.examples != recipe.settings.examples:
                raise InputError("study: arms that share their labels must share their examples")
            data = arm.data
    for recipes in groups.values():
        label_together(recipes, str(data.images), data.subset)
