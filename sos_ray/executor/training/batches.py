"""Which images make up each step, and each pass within it.

That depends on the seed and the step alone, so the recipe is the same for any number of workers.
"""

import random
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch.utils.data
from PIL import Image

from sos_ray.config import TrainSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.models.examples import Example, Examples, read_example
from sos_ray.models.trainable import Transform
from sos_ray.storage import Location

_MAX_REJECTIONS = 1000
_TILES_IN_A_ROW = 8  # of one image, which is then decoded once for them all


def _order(examples: Examples, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(examples))
    if examples.images == len(examples):
        return order
    order = order[np.argsort(examples.sources[order], kind="stable")]
    runs = np.split(order, range(_TILES_IN_A_ROW, len(order), _TILES_IN_A_ROW))
    return np.concatenate([runs[index] for index in rng.permutation(len(runs))])


@dataclass
class Batches(torch.utils.data.Dataset):
    """Item n is this worker's passes of step n, by number, and the images that have failed."""

    examples: Examples
    folder: Location
    transform: Transform
    settings: TrainSettings
    rank: int = 0
    workers: int = 1
    room: float = 0  # the bytes left for samples that may be kept
    failures: dict[str, str] = field(default_factory=dict)
    _kept: dict[Any, Any] = field(default_factory=dict)
    _orders: dict[int, np.ndarray] = field(default_factory=dict)  # of the last two epochs
    _decoded: dict[str, Image.Image] = field(default_factory=dict)  # the last tile's image

    def __getitem__(self, step: int) -> tuple[dict[int, list[Any]], dict[str, str]]:
        size, at_once = self.settings.batch_size, self.settings.images_per_pass
        # Alike shapes side by side need less padding.
        positions = sorted(range(step * size, (step + 1) * size), key=self._aspect)
        passes = {
            number: [*map(self._sample, positions[number * at_once : (number + 1) * at_once])]
            for number in range(self.rank, self.settings.passes, self.workers)
        }
        return passes, dict(self.failures)

    def _index(self, position: int) -> int:
        epoch, place = divmod(position, len(self.examples))
        if epoch not in self._orders:
            order = _order(self.examples, np.random.default_rng([self.settings.seed, epoch]))
            self._orders = dict([*self._orders.items(), (epoch, order)][-2:])
        return self._orders[epoch][place]

    def _aspect(self, position: int) -> float:
        example = self.examples[self._index(position)]
        width, height = example.window.size if example.window else example.size or (1, 1)
        return height / width

    def _sample(self, position: int) -> Any:
        (epoch, place), index = divmod(position, len(self.examples)), self._index(position)
        rng = np.random.default_rng([self.settings.seed, epoch, place])
        # MMDetection's transforms draw from the global generators.
        np.random.seed(seed := int(rng.integers(2**32)))
        random.seed(seed)
        rejections = 0
        while len(self.failures) < self.examples.images and rejections < _MAX_REJECTIONS:
            example, index = self.examples[index], int(rng.integers(len(self.examples)))
            if example.name in self.failures:
                continue
            if (key := (example.name, example.window)) in self._kept:
                return self._kept[key]
            try:
                image = self._picture(example)
            except ImageError as error:
                self.failures[example.name] = str(error)
                continue
            if (sample := self.transform(image, example.instances)) is not None:
                if 0 < sample.get("bytes", 0) <= self.room:
                    self._kept[key], self.room = sample, self.room - sample["bytes"]
                return sample
            rejections += 1
        raise InputError(f"no image of {self.folder} is left to train on")

    def _picture(self, example: Example) -> Image.Image:
        name = example.name
        image = self._decoded.get(name) or read_example(self.folder / name, example.size)
        if example.window is None:
            return image
        self._decoded = {name: image}
        return image.crop(example.window)


def loader(batches: Batches, first_step: int, processes: int) -> torch.utils.data.DataLoader:
    if processes:
        batches.room /= processes
        shared = torch.empty(len(batches.examples.data), dtype=torch.uint8).share_memory_()
        shared.numpy()[:] = batches.examples.data
        batches.examples = replace(batches.examples, data=shared)
    return torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=range(first_step, batches.settings.steps),
        collate_fn=tuple,
        num_workers=processes,
        # A forked process would inherit a storage client that is not safe to use there.
        multiprocessing_context="spawn" if processes else None,
    )
