"""A made-up pool, whose masks' vectors tell three classes from each other and from clutter."""

import numpy as np

from sos_ray.table import APPEARANCE_LENGTH
from tests.support.tools import annotation, box, dataset, make_pool, make_run, save

SIZE = 200, 120
CLASSES = "apple", "pear, ripe", "<plum>"
_LOOKS = np.random.default_rng(0).normal(size=(5, APPEARANCE_LENGTH))
_CLUTTER, _PART = 3, 4


def scene(seed, noise=0.6, kinds=(0, 1, 2, _CLUTTER)):
    """The masks of one image, and its true objects as (class index, RLE). Each has a part."""
    rng, found, objects = np.random.default_rng(seed), [], []

    def mask(rle, look):
        vector = look + noise * rng.normal(size=APPEARANCE_LENGTH)
        return rle | {"appearance": 127 * vector / np.abs(vector).max()}

    for place, kind in enumerate(rng.permutation(np.resize(kinds, 24))):
        x, y, side = 25 * (place % 8), 40 * (place // 8), rng.integers(14, 24)
        found.append(mask(whole := box(x, y, side, side, SIZE), _LOOKS[kind]))
        if kind != _CLUTTER:
            objects.append((kind, whole))
            found.append(mask(box(x + 2, y + 2, 6, 6, SIZE), _LOOKS[kind] + 0.3 * _LOOKS[_PART]))
    return found, objects


class Orchard:
    """A stored run of `count` images, with all of their truth in `truth`."""

    def __init__(self, folder, count=8, scenes=None, **settings):
        self.folder, self.names = folder, [f"{n:03d}.png" for n in range(count)]
        found, self.objects = zip(*(scenes or map(scene, range(count))), strict=True)
        self.pool = make_pool(folder / "pool", self.names, SIZE)
        self.found = dict(zip(self.names, found, strict=True))
        self.run = make_run(folder / "run", self.pool, self.found, **settings)
        self.truth = self.annotations(count, "truth.json")

    def annotations(self, count, name="mine.json", change=lambda objects: objects):
        """A file that lists every image, and has the objects of the first `count`."""
        objects = [
            annotation(100 * image + n, rle, image, int(kind) + 1)
            for image, own in enumerate(self.objects[:count], 1)
            for n, (kind, rle) in enumerate(own)
        ]
        return save(self.folder / name, dataset(change(objects), self.names, SIZE, CLASSES))
