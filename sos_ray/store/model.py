"""The model folder: one safetensors file, whose header describes it. See docs/formats.md."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from pyarrow import NativeFile

from sos_ray.errors import InputError
from sos_ray.formats import jsonio, unreceipted
from sos_ray.formats.classes import Category
from sos_ray.outputs import Output
from sos_ray.storage import Location, Place

FORMAT_VERSION = 1  # of models, which runs and rankers have left behind
WEIGHTS = "model.safetensors"
METADATA_KEY = "sos_ray"
_DESCRIPTION, _PREVIOUS = "model.json", f"previous/{WEIGHTS}"
PICTURES = [f"pictures/{number}.jpg" for number in range(1, 5)]
DIGEST = "<u4"
_MAX_HEADER = 100_000_000


class TrainedOn(msgspec.Struct):
    """Two fingerprints of the training images."""

    stamps: str
    contents: str


class History(msgspec.Struct):
    """What a model that starts from this one needs to know."""

    recipe: str  # a fingerprint of the settings as the user gave them, and of the classes
    seen: bytes  # `name_digests` of the images that it, or a model before it, has learned from
    held_out: bytes


def name_digests(names: Iterable[str]) -> np.ndarray:
    """(names,) of 32 bits. Their order is unrelated to the names'."""
    digests = (hashlib.sha256(name.encode()).digest()[:4] for name in names)
    return np.frombuffer(b"".join(digests), DIGEST)


class Description(msgspec.Struct, omit_defaults=True):
    format_version: int
    fingerprint: str  # of the training data and the settings
    config: str  # MMDetection's, as a Python literal, which keeps its tuples
    settings: dict[str, Any]
    summary: dict[str, Any]
    images: TrainedOn | None = None
    history: History | None = None
    classes: list[Category] = []  # none where they are pooled

    @property
    def class_names(self) -> list[str]:
        return [each.name for each in self.classes]


class _Header(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__", default_factory=dict)


def weights_file(model: Place) -> Location:
    folder = Location.of(model)
    folder.reach()
    file = folder if folder.is_file() else folder / WEIGHTS
    if not file.is_file():
        raise InputError(f"{folder} is not a trained model: it has no {WEIGHTS}")
    return file


def is_ours(file: Location) -> bool:
    """As opposed to another program's checkpoint, which `--init` takes too."""
    return file.name.endswith(".safetensors")


def describe(file: Location, *presets: str) -> Description:
    """Read the header alone. With `presets`, refuse a model of another kind."""

    def header(stream: NativeFile) -> bytes:
        length = int.from_bytes(stream.read(8), "little")
        if not 0 < length <= min(_MAX_HEADER, stream.size()):
            raise InputError(f"{file} is not a safetensors file")
        return stream.read(length)

    text = jsonio.parse(file.read_with(header), _Header, file).metadata.get(METADATA_KEY)
    if text is None:
        raise InputError(f"{file} was not written by `sos-ray train`")
    description = jsonio.parse_versioned(text, Description, FORMAT_VERSION, file)
    if presets and (kind := description.settings["preset"]) not in presets:
        wanted = " or ".join(presets)
        raise InputError(f"{file} is a {kind} model, but this needs `train --preset {wanted}`")
    return description


def claim(folder: Location) -> Output:
    """Refuse a folder in which `save` would replace anything but sos-ray's own files."""
    output = Output(folder, "model", _is_unreceipted).check([WEIGHTS, _DESCRIPTION, *PICTURES])
    output.check_folders(["checkpoints/", "tensorboard/"])
    return output.check([_PREVIOUS] if (folder / WEIGHTS).is_file() else [])


def _is_unreceipted(file: Location) -> bool:
    if file.name == _DESCRIPTION:
        return unreceipted.is_document(Description, file)
    try:
        return bool(describe(file))
    except InputError:
        return False


def save(
    folder: Location, state: dict[str, Any], description: Description, pictures: list[bytes]
) -> None:
    """Replace the folder's model in one step. The one before it is kept."""
    import safetensors.torch

    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    metadata = {METADATA_KEY: msgspec.json.encode(description).decode()}
    with claim(folder) as output:
        if (folder / WEIGHTS).is_file():
            output.write(_PREVIOUS, (folder / WEIGHTS).read())
        output.write(WEIGHTS, safetensors.torch.save(tensors, metadata))
        output.write(_DESCRIPTION, jsonio.document(description))
        for name, picture in zip(PICTURES, pictures, strict=False):
            output.write(name, picture)
        output.delete_others(keep=lambda name: name not in PICTURES)
