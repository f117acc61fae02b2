"""A cache of image embeddings on disk, bounded in size. The least recently used leave first."""

import hashlib
import io
from pathlib import Path

import diskcache
import numpy as np


class EmbeddingStore:
    """Several processes may share one folder. `model` names the weights and the precision."""

    def __init__(self, folder: Path, max_bytes: int, model: str) -> None:
        self.model = model
        self.cache = diskcache.Cache(
            folder
            / "sos-ray-embeddings",  # a folder of its own, in which all files are the cache's
            size_limit=max_bytes,
            eviction_policy="least-recently-used",
        )

    def _key(self, pixels: np.ndarray) -> str:
        return f"{self.model} {pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}"

    def get(self, pixels: np.ndarray) -> np.ndarray | None:
        data = self.cache.get(self._key(pixels), retry=True)
        return None if data is None else np.load(io.BytesIO(data))

    def put(self, pixels: np.ndarray, embedding: np.ndarray) -> None:
        np.save(file := io.BytesIO(), embedding)
        self.cache.set(self._key(pixels), file.getvalue(), retry=True)
