"""Where downloads and one-time preparations are kept on this machine."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def writable(wanted: Path | str, name: str) -> Path:
    """`wanted`, or where that is read-only, as a container's home may be, a temporary folder."""
    with suppress(OSError):
        os.makedirs(wanted, exist_ok=True)
        if os.access(wanted, os.W_OK):
            return Path(wanted)
    own = Path(tempfile.gettempdir(), f"sos-ray-{os.getuid()}")
    own.mkdir(0o700, exist_ok=True)
    found = own.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise OSError(f"{wanted} is read-only, and {own} is another user's: set HF_HOME")
    (own / name).mkdir(exist_ok=True)
    return own / name


def preparations() -> Path:
    from huggingface_hub import constants

    return writable(Path(constants.HF_ASSETS_CACHE, "sos-ray", "default", "default"), "assets")
