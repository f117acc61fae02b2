"""Which images each worker sees at each step. It depends on the seed and the step alone."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch.utils.data

from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images
from sos_ray.formats.examples import Examples
from sos_ray.formats.storage import Location

_MAX_REJECTIONS = 1000


@lru_cache(2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


@dataclass
class Batches(torch.utils.data.Dataset):
    """Item n is this worker's share of step n, and the images that have failed so far."""

    examples: Examples
    folder: Location
    transform: Callable[..., Any]
    settings: TrainSettings
    rank: int = 0
    workers: int = 1
    failures: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, step: int) -> tuple[list[Any], dict[str, str]]:
        size = self.settings.batch_size
        samples = [
            self._sample(step * size + slot) for slot in range(self.rank, size, self.workers)
        ]
        # Alike shapes side by side need less padding.
        samples.sort(key=lambda sample: sample["inputs"].shape[1] / sample["inputs"].shape[2])
        return samples, dict(self.failures)

    def _sample(self, position: int) -> Any:
        epoch, place = divmod(position, len(self.examples))
        index = _order(self.settings.seed, epoch, len(self.examples))[place]
        rng = np.random.default_rng([self.settings.seed, epoch, place])
        # MMDetection's transforms draw from the global generators.
        np.random.seed(seed := int(rng.integers(2**32)))
        random.seed(seed)
        rejections = 0
        while len(self.failures) < len(self.examples) and rejections < _MAX_REJECTIONS:
            example, index = self.examples[index], rng.integers(len(self.examples))
            if example.name in self.failures:
                continue
            try:
                image = images.read(self.folder / example.name, example.size)
            except ImageError as error:
                self.failures[example.name] = str(error)
                continue
            if (sample := self.transform(image, example.instances)) is not None:
                return sample
            rejections += 1
        raise InputError(f"no image of {self.folder} is left to train on")


def loader(batches: Batches, first_step: int, processes: int) -> torch.utils.data.DataLoader:
    if processes:
        shared = torch.empty(len(batches.examples.data), dtype=torch.uint8).share_memory_()
        shared.numpy()[:] = batches.examples.data
        batches.examples = Examples(shared, batches.examples.ends)
    return torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=range(first_step, batches.settings.iterations),
        collate_fn=tuple,
        num_workers=processes,
        # A forked process would inherit a storage client that is not safe to use there.
        multiprocessing_context="spawn" if processes else None,
    )
