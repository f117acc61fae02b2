"""The model folder: one safetensors file, whose header describes it. See docs/formats.md."""

from typing import Any

import msgspec
from pyarrow import NativeFile

from sos_ray.errors import InputError
from sos_ray.formats import jsonio
from sos_ray.formats.storage import Location, Place

FORMAT_VERSION = 1
WEIGHTS = "model.safetensors"
METADATA_KEY = "sos_ray"
_MAX_HEADER = 100_000_000


class Description(msgspec.Struct):
    format_version: int
    fingerprint: str  # of the training data and the settings
    config: str  # MMDetection's, as a Python literal, which keeps its tuples
    settings: dict[str, Any]
    summary: dict[str, Any]


class _Header(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__", default_factory=dict)


def weights_file(model: Place) -> Location:
    folder = Location.of(model)
    folder.reach()
    file = folder if folder.is_file() else folder / WEIGHTS
    if not file.is_file():
        raise InputError(f"{folder} is not a trained model: it has no {WEIGHTS}")
    return file


def describe(file: Location, preset: str | None = None) -> Description:
    """Read the header alone. With `preset`, refuse a model of another kind."""

    def header(stream: NativeFile) -> bytes:
        length = int.from_bytes(stream.read(8), "little")
        if not 0 < length <= min(_MAX_HEADER, stream.size()):
            raise InputError(f"{file} is not a safetensors file")
        return stream.read(length)

    text = jsonio.parse(file.read_with(header), _Header, file).metadata.get(METADATA_KEY)
    if text is None:
        raise InputError(f"{file} was not written by `sos-ray train`")
    description = jsonio.parse_versioned(text, Description, FORMAT_VERSION, file)
    if preset not in (None, kind := description.settings["preset"]):
        raise InputError(f"{file} is a {kind} model, but this needs `train --preset {preset}`")
    return description


def save(folder: Location, state: dict[str, Any], description: Description) -> None:
    """Replace the folder's model in one step. The one before it is kept."""
    import safetensors.torch

    file = folder / WEIGHTS
    if file.is_file():
        (folder / "previous" / WEIGHTS).write(file.read())
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    metadata = {METADATA_KEY: msgspec.json.encode(description).decode()}
    file.write(safetensors.torch.save(tensors, metadata))
    jsonio.write(folder / "model.json", description)
