"""Drawn pictures of discs, bars and wedges, which a detector learns in seconds."""

import numpy as np
from PIL import Image, ImageDraw

from sos_ray import masks
from tests.support.tools import annotation, dataset, picture, save

SIZE = 192, 128
CLASSES = "disc", "bar", "wedge"
_COLOURS = "red", "blue", "yellow"


def toys(seed, kinds=2):
    """A picture, and its objects as (index into CLASSES, RLE)."""
    rng, objects = np.random.default_rng(seed), []
    image = picture(seed, SIZE).convert("L").convert("RGB")
    for cell in rng.choice(6, 3, replace=False):
        kind, side = int(rng.integers(kinds)), int(rng.integers(32, 54))
        x, y = np.array([cell % 3, cell // 3]) * 64 + rng.integers(0, 64 - side, 2)
        draw = ImageDraw.Draw(mask := Image.new("1", SIZE))
        if kind == 0:
            draw.ellipse([x, y, x + side, y + side], 1)
        elif kind == 1:
            draw.rectangle([x, y, x + side, y + side // 2], 1)
        else:
            draw.polygon([(x, y + side), (x + side, y + side), (x + side // 2, y)], 1)
        image.paste(_COLOURS[kind], mask=mask)
        objects.append((kind, masks.encode(np.array(mask))))
    return image, objects


def toy_set(folder, name, seeds, kinds=2):
    """Draws into `folder`/images, and returns their annotation file. Category ids begin at 7."""
    (folder / "images").mkdir(exist_ok=True)
    names, objects = [f"{seed}.png" for seed in seeds], []
    for number, seed in enumerate(seeds, 1):
        image, own = toys(seed, kinds)
        image.save(folder / "images" / names[number - 1])
        for kind, rle in own:
            objects.append(annotation(len(objects) + 1, rle, number, kind + 7))
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 7)]
    return save(folder / name, dataset(objects, names, SIZE) | {"categories": categories})
