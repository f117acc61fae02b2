"""What `train` learns from, where the images are large."""

import numpy as np
import pytest
from PIL import Image

from sos_ray import InputError, masks
from sos_ray.config import TrainSettings
from sos_ray.executor.training import batches
from sos_ray.stages import training_plan
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.tools import annotation, box, dataset, save

SIZE, NAMES = (3000, 2000), ["a.png", "b.png"]
SMALL = TrainSettings(preset="dinov2", batch_size=1)
SQUARES = [(x, y, 30, 30) for x in range(100, 2900, 180) for y in range(300, 1900, 350)]


def data_of(folder, boxes):
    """White boxes on black."""
    image = Image.new("L", SIZE)
    for x, y, width, height in boxes:
        image.paste(255, (x, y, x + width, y + height))
    for name in NAMES:
        image.save(folder / name)
    pairs = [(box(*each, SIZE), number) for number in (1, 2) for each in boxes]
    objects = [annotation(n, *pair) for n, pair in enumerate(pairs, 1)]
    file = save(folder / "a.json", dataset(objects, NAMES, SIZE))
    return TrainingData.read(file, Location.of(folder), SMALL)


def drawn(image, instances):
    return {"pixels": np.array(image)[..., 0] > 0, "instances": instances}


def test_small_objects_are_learned_in_tiles_whose_masks_fit_their_pixels(tmp_path, monkeypatch):
    data = data_of(tmp_path, SQUARES).tiled("auto")
    settings = training_plan.completed(SMALL, data, None, lambda: False)
    assert (settings.tile, data.facts.images) == (1024, 24)
    reads, read = [], batches.read_example
    monkeypatch.setattr(batches, "read_example", lambda *given: reads.append(1) or read(*given))
    source, seen = batches.Batches(data.examples(), Location.of(tmp_path), drawn, settings), set()
    for step in range(24):
        (sample,) = source[step][0][0]
        shapes = [each.segmentation for each in sample["instances"]]
        assert (masks.decode(masks.union(shapes)) == sample["pixels"]).all()
        assert [each.box for each in sample["instances"]] == [*map(tuple, masks.boxes(shapes))]
        assert all(each.crowd == (np.prod(each.box[2:]) < 270) for each in sample["instances"])
        seen.add(sample["pixels"].tobytes())
    assert len(seen) == 12 and len(reads) <= 4


def test_an_object_too_large_for_a_tile_is_learned_from_the_whole_picture(tmp_path):
    views = data_of(tmp_path, [*SQUARES, (0, 0, 2900, 200)]).tiled("auto").views
    wholes = [[each.box[2] for each in view.annotations] for view in views if not view.window]
    assert wholes == [[2900], [2900]]


def test_large_objects_need_no_tiles_unless_asked(tmp_path):
    data = data_of(tmp_path, [(100, 100, 300, 300)])
    assert [data.tiled(asked).tile for asked in ("auto", "off", 512)] == [None, None, 512]


def test_training_ends_where_all_the_tiles_images_fail(tmp_path):
    examples = data_of(tmp_path, SQUARES).tiled("auto").examples()
    for name in NAMES:
        (tmp_path / name).write_bytes(b"x")
    with pytest.raises(InputError, match="left to train on"):
        batches.Batches(examples, Location.of(tmp_path), drawn, SMALL)[0]
