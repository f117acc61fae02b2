"""Choosing the encoder's arithmetic, and converting the encoder to it."""

import safetensors.torch
import torch
from filelock import FileLock
from segment_anything.modeling import ImageEncoderViT, Sam

from sos_ray.compute import hardware
from sos_ray.compute.tensors import read_tensors
from sos_ray.errors import InputError
from sos_ray.formats import caches, weights
from sos_ray.proposals.sam import encoder, int8
from sos_ray.storage import Location

_MEASURED_IN_INT8 = ("vit-b", "vit-h")


def choose(wanted: str, device: torch.device, digest: str, is_sam2: bool) -> str:
    """`auto` takes int8 only with weights whose agreement has been measured."""
    if wanted == "int8" and (is_sam2 or not hardware.has_onednn(device)):
        raise InputError(
            "label.precision: int8 needs a ViT, and device cpu on an x86 processor with AVX2"
        )
    if wanted != "auto":
        return wanted
    if hardware.has_onednn(device) and digest in map(weights.identity, _MEASURED_IN_INT8):
        return "int8"
    return hardware.half_precision(device)


def convert(sam: Sam, precision: str, digest: str) -> None:
    if precision == "int8":
        int8.to_int8(sam.image_encoder, _statistics(sam, digest))
    elif isinstance(sam.image_encoder, ImageEncoderViT):
        encoder.to_half(sam.image_encoder, hardware.FLOAT_TYPES[precision])
    else:
        sam.image_encoder.to(hardware.FLOAT_TYPES[precision])


def of_decoder(precision: str, device: torch.device) -> torch.dtype:
    return hardware.FLOAT_TYPES[
        hardware.half_precision(device) if precision == "int8" else precision
    ]


def _statistics(sam: Sam, digest: str) -> dict[str, torch.Tensor]:
    """Measured once a machine, by whichever actor comes first."""
    path = caches.preparations() / f"{digest}.int8.safetensors"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            picture = torch.from_numpy(int8.calibration_picture()).permute(2, 0, 1)
            measured = int8.measure(sam.image_encoder, sam.preprocess(picture[None]))
            Location.of(path).write(safetensors.torch.save(measured))
    return read_tensors(path)
