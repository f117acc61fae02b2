"""Examples steer the prompts. DINOv2 and SAM are real."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import sos_ray
from benchmarks.simulated_gpu import CUDA, simulated_gpu
from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.formats import coco
from sos_ray.formats.examples import Example, Examples, sample
from sos_ray.proposals import example_views
from sos_ray.proposals.guide import Guide
from sos_ray.proposals.priors import dinov2
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import pixels_at
from sos_ray.storage import Location
from tests.support.tools import annotation, dataset, picture, save

SIZE = 480, 240
KINDS = "coin", "tile", "clutter"


def board(seed, count):
    """A picture with `count` shapes, and each one's kind and mask."""
    rng, image, shapes = (
        np.random.default_rng(seed),
        picture(seed, SIZE).point(lambda v: v // 4),
        [],
    )
    for n, place in enumerate(rng.permutation(32)[:count]):
        x, y = 60 * (place % 8) + rng.integers(24, 36), 60 * (place // 8) + rng.integers(24, 36)
        corners, inside = (40, 4, 3)[n % 3], Image.new("1", SIZE)
        ImageDraw.Draw(inside).regular_polygon((int(x), int(y), 21), corners, fill=1)
        image.paste(("gold", "red", "deepskyblue")[n % 3], mask=inside)
        shapes.append((KINDS[n % 3], np.array(inside)))
    return image, shapes


@pytest.fixture
def examples(tmp_path):
    objects = []
    for number in 1, 2:
        image, shapes = board(number, 15)
        image.save(tmp_path / f"{number}.png")
        for kind, inside in shapes:
            if kind != "clutter":
                rle = masks.encode(inside)
                objects.append(annotation(len(objects), rle, number, KINDS.index(kind) + 1))
    return save(tmp_path / "mine.json", dataset(objects, ["1.png", "2.png"], SIZE, KINDS))


def test_examples_are_cut_to_the_tiles_that_hold_most(examples):
    found = Examples.find(coco.read(examples), Location.of(examples.parent))
    views = example_views.read(found, 240)
    assert [view.picture.size for view in views] == [(240, 240)] * 6
    for view in views:
        pixels = view.picture.pixels((240, 240))
        for rle, name in zip(view.objects, view.classes, strict=True):
            green = np.median(pixels[masks.decode(rle) > 0][:, 1])
            assert (green > 100) == (name == "coin") or masks.areas([rle])[0] < 50


@pytest.mark.slow
def test_an_image_gets_as_many_prompts_as_it_needs_on_any_device(examples):
    settings = LabelSettings(precision="fp32", dino_size=336)
    found = Examples.find(coco.read(examples), Location.of(examples.parent))
    boards = [board(7, 30), board(8, 0)]

    def points(device):
        guide = Guide(found, dinov2.shared(settings, device))
        assert guide.side > 336  # the objects are small
        return [p.points for p in guide.prompts([Prepared.of(b[0], None, 1024) for b in boards])]

    crowded, empty = points(torch.device("cpu"))
    places = pixels_at(crowded, SIZE[::-1])
    hit = [kind for kind, inside in boards[0][1] if inside.ravel()[places].any()]
    assert hit.count("coin") == hit.count("tile") == 10 and len(empty) < 20 <= len(crowded) < 80
    with simulated_gpu():
        assert points(CUDA)[0][:20] == pytest.approx(crowded[:20])


@pytest.mark.slow
def test_a_labeler_names_what_its_examples_show(examples):
    labeler = sos_ray.Labeler.load(preset="fast", prompts=6, later_prompts=0, examples=examples)
    image, shapes = board(9, 24)
    found = labeler(image).table
    overlaps = masks.iou(found.rles, [masks.encode(inside) for _, inside in shapes])
    assert found.class_names.tolist() == [shapes[n][0] for n in overlaps.argmax(1)]
    assert len(found) == 16 and overlaps.max(1).min() > 0.8


def test_a_sample_of_examples_holds_every_class():
    many = [Example(f"{n}.png", None, [None], ["common"], []) for n in range(100)]
    rare = Example("rare.png", None, [None], ["rare"], [])
    chosen = sample([*many, rare], 3)
    assert len(chosen) == 3 and rare in chosen and sample([rare, *many[::-1]], 3) == chosen[::-1]
