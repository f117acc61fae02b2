"""Finding pretrained weights: by a short name, a Hugging Face repository or a path."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sos_ray.config.keys import SAM_NAMES
from sos_ray.errors import InputError
from sos_ray.formats import caches, jsonio
from sos_ray.storage import Location

_FILE = "model.safetensors"
# In seconds. Some mirrors ask for a timeout of decades, and past 24 days httpcore2 cannot connect.
_LONGEST_WAIT = 86_400


class Pin(NamedTuple):
    revision: str
    sha256: str  # with it, a run can tell that it has nothing to do before it downloads anything


PINS = {
    "facebook/sam-vit-base": Pin(
        "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
        "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    ),
    "facebook/sam-vit-large": Pin(
        "6851e0441005b0fb96f2cc4dfac472f3d1b14af1",
        "a57e1b13cd1545938dfcbc9fb26df7f60de6650237a9383382a874a623564b81",
    ),
    "facebook/sam-vit-huge": Pin(
        "87aecf0df4ce6b30cd7de76e87673c49644bdf67",
        "edfb0462392541fca9af44ff039bfb32dbd0c939997f3abb77a26e23af7afd7c",
    ),
    "facebook/sam2.1-hiera-tiny": Pin(
        "de431c4043854a71d8101e17995dfe596bf101a5",
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    ),
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet50.tv_in1k": Pin(
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": Pin(
        "c04b5193082a8d5b0c4856c7937384a48136c5de",
        "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
    ),
    "timm/vit_small_patch16_224.dino": Pin(
        "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
        "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a",
    ),
}


def is_path(name: str) -> bool:
    return name not in SAM_NAMES and (
        not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
        or name.endswith((".pth", ".pt", ".safetensors"))
        or os.path.exists(name)
    )


def absolute(name: str) -> str:
    """`name` as a process in another folder must give it."""
    return os.path.abspath(os.path.expanduser(name)) if is_path(name) else name


def _pin(name: str) -> Pin | None:
    return None if is_path(name) else PINS.get(SAM_NAMES.get(name, name))


def fetch(name: str, digest: str | None = None) -> Path:
    """The weights' file. The hub is asked only where the cache lacks it, and under a lock."""
    pin = _pin(name)
    path = _local(name) if is_path(name) else _from_hub(SAM_NAMES.get(name, name), pin)
    if (digest := digest or (pin and pin.sha256)) and _digest(path) != digest:
        remedy = f". Delete {path.resolve()}, and it is downloaded again" if pin else ""
        raise InputError(f"{path} is not the file known as {name}: its SHA-256 differs{remedy}")
    return path


def identity(name: str) -> str:
    """The SHA-256 of the weights' file."""
    return pin.sha256 if (pin := _pin(name)) else _digest(fetch(name))


def is_sam2(name: str) -> bool:
    """By the names of the tensors, whatever the file is called."""
    if _pin(name):
        return SAM_NAMES.get(name, name) == SAM_NAMES["sam2-tiny"]
    with fetch(name).open("rb") as file:  # both of the formats list their tensors first
        return b"no_memory_embedding" in file.read(1 << 20)


def _local(name: str) -> Path:
    path = Path(absolute(name))
    path = path / _FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"weights {name!r}: no such file on this machine. Give a path, a Hugging Face "
            f"repository, or for SAM one of {', '.join(SAM_NAMES)}"
        )
    return path


def _from_hub(repository: str, pin: Pin | None) -> Path:
    import huggingface_hub as hub

    revision = pin and pin.revision
    if isinstance(cached := hub.try_to_load_from_cache(repository, _FILE, None, revision), str):
        return Path(cached)
    # A cache that was filled from the main branch may hold the same file under a later revision.
    latest = hub.try_to_load_from_cache(repository, _FILE)
    if pin and isinstance(latest, str) and _digest(Path(latest)) == pin.sha256:
        return Path(latest)
    cache = caches.writable(hub.constants.HF_HUB_CACHE, "hub")
    os.environ["HF_XET_CACHE"] = str(caches.writable(hub.constants.HF_XET_CACHE, "xet"))
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        return Path(hub.hf_hub_download(repository, _FILE, revision=revision, cache_dir=cache))
    except Exception as error:  # each of the hub's transfers has errors of its own
        unknown = hub.errors.RepositoryNotFoundError, hub.errors.RemoteEntryNotFoundError
        kind = InputError if isinstance(error, unknown) and not pin else OSError
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise kind(f"weights {repository} could not be downloaded: {cause}") from error


def _digest(path: Path) -> str:
    """Of the bytes: a cache's file names are other hashes. It is computed once for each file."""
    real = Location.of(path.resolve())
    memo = caches.preparations() / f"{jsonio.fingerprint(str(real), real.version())}.sha256"
    if not memo.is_file():
        Location.of(memo).write(real.sha256().encode())
    return memo.read_text()
