"""A folder of image embeddings, bounded in size. The least recently used leave first."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from sos_ray.formats.storage import Location

_SUFFIX = ".embedding.npy"


class EmbeddingStore:
    """Several processes may share one folder. `model` names the weights and the precision."""

    def __init__(self, folder: Path, max_bytes: int, model: str) -> None:
        self.folder, self.max_bytes, self.model = folder, max_bytes, model
        self._until_trim = 0

    def _path(self, pixels: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{self.model} {pixels.shape}".encode())
        digest.update(pixels.tobytes())
        return self.folder / (digest.hexdigest() + _SUFFIX)

    def get(self, pixels: np.ndarray) -> np.ndarray | None:
        path = self._path(pixels)
        try:
            os.utime(path)
            return np.load(path)
        except FileNotFoundError:
            return None

    def put(self, pixels: np.ndarray, embedding: np.ndarray) -> None:
        with Location.of(self._path(pixels)).writing() as file:
            np.save(file, embedding)
        self._until_trim -= embedding.nbytes
        if self._until_trim <= 0:
            self._trim()

    def _trim(self) -> None:
        """Make room for 5% of the bound, so that the folder is not listed at every write."""
        self._until_trim = self.max_bytes // 20
        files = []
        for path in self.folder.glob("*" + _SUFFIX):
            with suppress(FileNotFoundError):
                files.append((path.stat(), path))
        excess = sum(stat.st_size for stat, _ in files) + self._until_trim - self.max_bytes
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= stat.st_size
