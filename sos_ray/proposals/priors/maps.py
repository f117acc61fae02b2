"""Maps that another program made, such as DeepGaze: a file for each image, under its name."""

import io
import posixpath

import numpy as np
import torch

from sos_ray.config import LabelSettings
from sos_ray.errors import ImageError
from sos_ray.formats import images, pool
from sos_ray.proposals.priors.kinds import Prior, sampled
from sos_ray.proposals.records import Prepared


def _array(data: bytes) -> np.ndarray:
    try:
        values = np.load(io.BytesIO(data)).squeeze().astype(np.float32)
    except (ValueError, EOFError, AttributeError) as error:
        raise ImageError(f"its map is not an array of numbers: {error}") from error
    if values.ndim != 2 or not np.isfinite(values.max()):
        raise ImageError("its map is not a two-dimensional array of finite numbers")
    # With no positive value, it is a log density, as DeepGaze gives.
    return np.exp(values - values.max()) if values.max() < 0 else values.clip(0)


def load(settings: LabelSettings, device: torch.device) -> Prior:
    folder = pool.image_folder(str(settings.prior.source))

    def read(image: Prepared) -> np.ndarray:
        stem = posixpath.splitext(image.name or "")[0]
        for name in (f"{stem}.npy", f"{stem}.png", image.name or ""):
            if (folder / name).is_file():
                data = images.read_bytes(folder / name)
                if name.endswith(".npy"):
                    return _array(data)
                return np.asarray(images.decode(data).image.convert("F"))
        raise ImageError(f"{folder} has no map for it, such as {stem}.npy or {stem}.png")

    return sampled(read, settings)
