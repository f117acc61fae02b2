"""Starting from another model's weights, whose classes may differ."""

import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sos_ray.compute.tensors import read_tensors
from sos_ray.errors import InputError
from sos_ray.formats.classes import name_key
from sos_ray.storage import Location
from sos_ray.store import model as model_folder

State = dict[str, Tensor]


class _Inert:
    """Stands in for every class and function that a checkpoint names, so that none of them runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def _read_checkpoint(path: Path, file: Location) -> tuple[State, list[str]]:
    """MMDetection's, which holds its logs as Python objects beside the weights."""
    try:
        is_zip = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        with torch.serialization.safe_globals([(_Inert, name) for name in named]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        state, meta = content.get("state_dict", content), content.get("meta", {})
        names = meta.get("dataset_meta", {}).get("classes") or meta.get("CLASSES") or ()
        tensors = {k.removeprefix("module."): v for k, v in state.items() if torch.is_tensor(v)}
        return tensors, list(map(str, names))
    except (
        pickle.UnpicklingError, RuntimeError, EOFError, ValueError, TypeError, AttributeError,
        LookupError,
    ) as error:  # fmt: skip
        raise InputError(
            f"train.init: {file} is neither a model nor a checkpoint that can be read safely"
        ) from error


def _layers_by_class(model: nn.Module) -> Iterator[tuple[str, int]]:
    """Each layer that has outputs for each class, and how many. Any further ones come last."""
    for name, head in model.named_modules():
        if hasattr(head, "fc_cls"):
            yield f"{name}.fc_cls", 1
        if not getattr(head, "reg_class_agnostic", True):
            yield f"{name}.fc_reg", 4
        if not getattr(head, "class_agnostic", True):
            yield f"{name}.conv_logits", 1


def _for_classes(
    old: Tensor, length: int, each: int, old_names: Sequence[str], names: Sequence[str]
) -> Tensor:
    """A class keeps its rows. A new one begins as the mean of all the old."""
    end = len(old) - (length - each * len(names))
    by_class = old[:end].unflatten(0, (-1, each))
    known = dict(zip(map(name_key, old_names), by_class, strict=False))
    return torch.cat([*(known.get(name_key(name), by_class.mean(0)) for name in names), old[end:]])


def start_from(model: nn.Module, file: Location, names: Sequence[str]) -> None:
    """`names` are the classes of `model`, or none where they are pooled."""
    with file.local_copy() as path:
        if model_folder.is_ours(file):
            state, old_names = read_tensors(path), model_folder.describe(file).class_names
        else:
            state, old_names = _read_checkpoint(path, file)
    own = model.state_dict()
    for layer, each in _layers_by_class(model):
        for key in {f"{layer}.weight", f"{layer}.bias"} & state.keys():
            if len(state[key]) % each == 0:
                state[key] = _for_classes(state[key], len(own[key]), each, old_names, names or [""])
    for key, tensor in own.items():
        if (key not in state or state[key].shape != tensor.shape) and tensor.is_floating_point():
            raise InputError(
                f"train.init: {file} is of another network: it has no {key} of "
                f"{tuple(tensor.shape)}. Name its config as train.mmdet_config"
            )
    model.load_state_dict(state, strict=False)
