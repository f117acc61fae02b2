"""The user's examples as the search sees images: whole, or in tiles."""

import logging
from typing import NamedTuple

import numpy as np
from PIL import Image

from sos_ray import masks
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images
from sos_ray.formats.examples import Example, Examples
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sam.grid import SIDE
from sos_ray.tiling import grid

log = logging.getLogger(__name__)

_MOST_TILES = 32  # of all the examples together: DINOv2 runs on each


class View(NamedTuple):
    picture: Prepared
    objects: list[masks.Rle]
    classes: list[str]  # of each object
    crowds: list[masks.Rle]


def read(examples: Examples, tile: int | None) -> list[View]:
    """Some view has an object. An image that cannot be read is passed over."""
    views, causes = list[View](), []
    for example in examples.chosen:
        try:
            image = images.read(examples.folder / example.name, example.size)
            views += _views(example, image, tile, max(1, _MOST_TILES // len(examples.chosen)))
        except ImageError as error:
            causes.append(f"{example.name}: {error}")
    if not any(view.objects for view in views):
        raise InputError(f"no example of {examples.source} can be used: {causes[0]}")
    if tile is None:  # the whole pictures come first
        for cause in causes:
            log.warning("An example is passed over: %s", cause)
    return views


def _views(example: Example, image: Image.Image, tile: int | None, most: int) -> list[View]:
    """Of its tiles, the `most` that hold the most objects."""
    objects, crowds = (
        [a.rle(image.size) for a in each] for each in (example.objects, example.crowds)
    )
    if not (windows := grid.windows(image.size, tile)):
        return [View(Prepared.of(image, example.name, SIDE), objects, example.classes, crowds)]
    boxes, views = masks.boxes(objects), []
    for window in sorted(windows, key=lambda window: -window.shares_seen(boxes).sum())[:most]:
        seen = np.flatnonzero(window.shares_seen(boxes)).tolist()
        views.append(
            View(
                Prepared.of(image.crop(window), example.name, SIDE),
                [window.cut_out(objects[index]) for index in seen],
                [example.classes[index] for index in seen],
                [*map(window.cut_out, crowds)],
            )
        )
    return views
