"""What `train` chooses by itself, and which images it holds out."""

import numpy as np
import pytest

from sos_ray import InputError
from sos_ray.config import TrainSettings
from sos_ray.formats.coco import PSEUDO_CATEGORY
from sos_ray.stages import training_plan
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from sos_ray.store.model import name_digests
from tests.support.tools import annotation, box, dataset, load, make_pool, save

SIZE = 1000, 800
SMALL = TrainSettings(preset="dinov2")
UNSEEN = name_digests([])


def data_of(folder, count, side=100, change=lambda objects: objects):
    names = [f"{n}.png" for n in range(count)]
    make_pool(folder, names[:1], SIZE)
    for name in names[1:]:
        (folder / name).write_bytes((folder / names[0]).read_bytes())
    objects = [annotation(n, box(0, 0, side, side, SIZE), n) for n in range(1, count + 1)]
    file = save(folder / "a.json", dataset(change(objects), names, SIZE))
    return TrainingData.read(file, Location.of(folder), SMALL)


@pytest.mark.parametrize(
    ("values", "earlier", "images", "has_gpus", "expected"),
    [
        ({}, None, 50, False, "dinov2"),
        ({}, None, 50, True, "dinov2"),
        ({}, None, 118_000, False, "dinov2"),
        ({}, None, 118_000, True, "mask-rcnn"),
        ({}, "dinov2", 118_000, True, "dinov2"),
        ({}, "mask-rcnn", 50, False, "mask-rcnn"),
        ({"preset": "dinov2"}, "mask-rcnn", 50, False, "dinov2"),
        ({"lr": 0.01}, None, 50, False, "mask-rcnn"),
        ({"mmdet_config": "a.py"}, "dinov2", 50, False, "mask-rcnn"),
    ],
)
def test_the_recipe(values, earlier, images, has_gpus, expected):
    settings = TrainSettings(**values)
    assert training_plan.preset(settings, earlier, images, lambda: has_gpus) == expected


def test_small_objects_get_more_pixels_and_a_warm_start_fewer_steps(tmp_path):
    def chosen(side, share=None, **values):
        data = data_of(tmp_path, 50, side)
        return training_plan.completed(SMALL.changed(**values), data, share, lambda: False)

    assert chosen(20).short_side > chosen(70).short_side > chosen(400).short_side
    share = training_plan.share_to_relearn(0.1, has_new_classes=False)
    assert 0 < chosen(70, share).steps <= chosen(70).steps / 4
    given = chosen(20, share, short_side=96, iterations=7, batch_size=3)
    assert (given.short_side, given.steps, given.batch_size) == (96, 7, 3)


def test_pseudo_annotations_do_not_hide_how_small_the_objects_are(tmp_path):
    def mostly_large(objects):
        large = annotation(0, box(0, 0, 400, 400, SIZE), pseudo=True)
        return objects[:2] + [large | {"id": a["id"], "image_id": a["id"]} for a in objects[2:]]

    mixed, own = data_of(tmp_path, 10, 20, mostly_large), data_of(tmp_path, 10, 20)
    sides = [
        training_plan.completed(SMALL, d, None, lambda: False).short_side for d in (mixed, own)
    ]
    assert sides == [768, 768] and mixed.facts.has_pseudo and not own.facts.has_pseudo


def test_unnamed_pseudo_annotations_get_a_shorter_schedule_on_gpus(tmp_path):
    def views(data):
        chosen = training_plan.completed(SMALL, data, None, lambda: True)
        return chosen.steps * chosen.batch_size

    data = data_of(tmp_path, 100)
    assert views(data) == 6000
    content = load(tmp_path / "a.json")
    content["categories"][0]["name"] = PSEUDO_CATEGORY
    content["annotations"] = [each | {"pseudo": True} for each in content["annotations"]]
    file = save(tmp_path / "b.json", content)
    assert views(TrainingData.read(file, Location.of(tmp_path), SMALL)) == 3000


def test_only_hand_annotated_images_are_held_out(tmp_path):
    def mostly_pseudo(first):
        return lambda objects: objects[:first] + [a | {"pseudo": True} for a in objects[first:]]

    assert data_of(tmp_path, 100, change=mostly_pseudo(5)).held_out(SMALL, UNSEEN) == []
    data = data_of(tmp_path, 100, change=mostly_pseudo(50))
    held = data.held_out(SMALL, UNSEEN)
    assert len(held) == 5 and max(entry.id for entry in held) <= 50
    assert len(data.without(held).examples()) == 95
    with pytest.raises(InputError, match="just 50 hand-annotated"):
        data.held_out(SMALL.changed(hold_out=50), UNSEEN)


def test_pseudo_annotations_are_no_part_of_the_held_out_truth(tmp_path):
    def doubled(objects):
        return objects + [a | {"id": -a["id"], "pseudo": True} for a in objects]

    data = data_of(tmp_path, 40, change=doubled)
    truth = data.truth_of(data.held_out(SMALL, UNSEEN))
    assert [each.pseudo for each in truth.dataset.annotations] == [False] * 4


def test_nothing_that_an_earlier_model_saw_is_held_out(tmp_path):
    data = data_of(tmp_path, 50)
    seen = name_digests(f"{n}.png" for n in range(47))
    held = data.held_out(SMALL, seen)
    assert len(held) == 3 and not np.isin(name_digests(e.name for e in held), seen).any()


def test_a_class_keeps_its_only_image(tmp_path):
    data = data_of(tmp_path, 4, change=lambda a: [a[0] | {"category_id": 2}, *a[1:]]).with_classes()
    held = data.held_out(SMALL.changed(hold_out=3), UNSEEN)
    assert len(held) == 2 and 1 not in {entry.id for entry in held}
