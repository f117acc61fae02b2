"""An MMDetection config, given our number of classes, and reduced to the parts that we run."""

import ast
import importlib.util
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmengine.config import Config

from sos_ray.config import TrainSettings
from sos_ray.errors import InputError
from sos_ray.formats import weights
from sos_ray.patching import replaced
from sos_ray.storage import Location

DEFAULT = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
_LOADERS = {"LoadImageFromFile", "LoadAnnotations"}
_RESIZERS = {"Resize", "RandomResize", "RandomChoiceResize"}
_MIXERS = {"Mosaic", "MixUp", "CopyPaste"}


def _package_folder(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name)
    return os.path.dirname(spec.origin)


def read(name: str) -> dict[str, Any]:
    with ExitStack() as stack:
        # mmengine resolves `mmdet::` through pkg_resources, which setuptools no longer has.
        finders = {"get_installed_path": _package_folder, "is_installed": importlib.util.find_spec}
        for module in ("mmengine.config.config", "mmengine.config.utils"):
            stack.enter_context(replaced(vars(importlib.import_module(module)), finders))
        if name.startswith("mmdet::"):
            path = Path(_package_folder("mmdet"), ".mim", "configs", name.removeprefix("mmdet::"))
        else:
            path = stack.enter_context(Location.of(name).local_copy())
        try:
            return Config.fromfile(path).to_dict()
        except Exception as error:  # a config is a program, and can fail in any way
            raise InputError(f"train.mmdet_config: {name}: {error!r}") from error


def parts(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict within `value`."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts(item)


def _pipeline(loader: Any) -> list[dict[str, Any]]:
    steps = [step for part in parts(loader) for step in part.get("pipeline", ())]
    if not steps:
        raise KeyError("a data loader's pipeline")
    if mixers := [s["type"] for s in steps if s["type"] in _MIXERS]:
        raise InputError(f"train.mmdet_config: {mixers[0]} mixes images, which is not supported")
    return [step for step in steps if step["type"] not in _LOADERS]


def _resized(steps: list[dict[str, Any]], resize: dict[str, Any]) -> list[dict[str, Any]]:
    return [resize | {"keep_ratio": True}, *(s for s in steps if s["type"] not in _RESIZERS)]


def config_for(settings: TrainSettings, classes: int = 1) -> dict[str, Any]:
    """Plain data: the model, both pipelines, the optimizer, and which weights to start from."""
    name = settings.mmdet_config or DEFAULT
    full = read(name)
    try:
        config = {
            "model": full["model"],
            "train_pipeline": _pipeline(full["train_dataloader"]),
            "test_pipeline": _pipeline(full.get("test_dataloader") or full["val_dataloader"]),
            "optim_wrapper": full["optim_wrapper"],
            "base_batch": full.get("auto_scale_lr", {}).get("base_batch_size", 16),
            "load_from": full.get("load_from"),
            "custom_imports": full.get("custom_imports"),
            "backbone": _backbone_weights(full["model"]["backbone"], settings.backbone),
        }
    except KeyError as error:
        raise InputError(f"train.mmdet_config: {name} lacks {error}") from error
    if not any("mask" in key for part in parts(config["model"]) for key in part):
        raise InputError(f"train.mmdet_config: {name} is not a model that predicts masks")
    for part in parts(config):
        part.pop("_scope_", None)
        if "num_classes" in part:
            part["num_classes"] = classes
        if part.get("type") == "MaxIoUAssigner" and part.get("ignore_iof_thr", -1) < 0:
            part["ignore_iof_thr"] = 0.5  # a crowd is neither object nor background
    if settings.short_side or not settings.mmdet_config:
        scales = settings.scales()
        choice = {"type": "RandomChoiceResize", "scales": scales}
        config["train_pipeline"] = _resized(config["train_pipeline"], choice)
        config["test_pipeline"] = _resized(
            config["test_pipeline"], {"type": "Resize", "scale": scales[0]}
        )
    return from_text(repr(config), f"train.mmdet_config: {name}")


def _backbone_weights(backbone: dict[str, Any], wanted: str | None) -> str | None:
    """A config with weights of its own, or with none, keeps them unless the user names others."""
    stock = "torchvision://resnet50" in str(backbone.get("init_cfg"))
    if not stock and wanted == TrainSettings.model_fields["backbone"].default:
        return None
    backbone["init_cfg"] = None
    return wanted and weights.absolute(wanted)


def from_text(text: str, source: object) -> dict[str, Any]:
    """Read a config as a literal. Nothing in it runs, and it can name only registered classes."""
    try:
        config = ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise InputError(f"{source} holds more than plain values: give types as text") from error
    for part in parts(config):
        # mmengine imports and calls a dotted name that it does not find among its classes.
        scope, _, kind = str(part.get("type", "x")).rpartition(".")
        if scope not in ("", "mmdet", "mmcv", "mmengine", "mmpretrain") or not kind.isidentifier():
            raise InputError(f"{source} names the type {part['type']}, which is not registered")
    return config
