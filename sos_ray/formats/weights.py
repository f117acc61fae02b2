"""Finding pretrained weights: by a short name, a Hugging Face repository or a path."""

import hashlib
import os
import re
from pathlib import Path

from sos_ray.errors import InputError

_FILE = "model.safetensors"
_SHORT_NAMES = {
    "vit-b": "facebook/sam-vit-base",
    "vit-l": "facebook/sam-vit-large",
    "vit-h": "facebook/sam-vit-huge",
    "sam2-tiny": "facebook/sam2.1-hiera-tiny",
}
# With these, a run can tell that it has nothing to do before it downloads anything.
_DIGESTS = {
    "facebook/sam-vit-base": "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    "facebook/sam-vit-huge": "edfb0462392541fca9af44ff039bfb32dbd0c939997f3abb77a26e23af7afd7c",
    "facebook/sam2.1-hiera-tiny": (
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
    ),
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": (
        "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
    ),
    "timm/vit_small_patch16_224.dino": (
        "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a"
    ),
}


def is_path(name: str) -> bool:
    return name not in _SHORT_NAMES and (
        not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
        or name.endswith((".pth", ".pt", ".safetensors"))
        or os.path.exists(name)
    )


def absolute(name: str) -> str:
    """`name` as a process in another folder must give it."""
    return os.path.abspath(os.path.expanduser(name)) if is_path(name) else name


def fetch(name: str, digest: str | None = None) -> Path:
    """The weights' file. The hub is asked only where the cache lacks it, and under a lock."""
    path = _local(name) if is_path(name) else _from_hub(_SHORT_NAMES.get(name, name))
    if digest and _digest(path) != digest:
        raise InputError(f"{path} is not the file that is known as {name}: its SHA-256 differs")
    return path


def identity(name: str) -> str:
    """The SHA-256 of the weights' file."""
    return _DIGESTS.get(_SHORT_NAMES.get(name, name)) or _digest(fetch(name))


def cache_folder() -> Path:
    """Where one-time preparations of weights are kept."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("sos-ray")


def _local(name: str) -> Path:
    path = Path(absolute(name))
    path = path / _FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"weights {name!r}: no such file on this machine. Give a path, a Hugging Face "
            f"repository, or for SAM one of {', '.join(_SHORT_NAMES)}"
        )
    return path


def _from_hub(repository: str) -> Path:
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"weights {repository} could not be downloaded: {cause}") from error


def _digest(path: Path) -> str:
    if re.fullmatch("[0-9a-f]{64}", blob := path.resolve().name):  # the hub's cache
        return blob
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
