"""COCO files as tools write them, through merge, score, evaluate and the training loader."""

import json

import numpy as np
import pytest
from pycocotools import mask as reference
from pycocotools.coco import COCO

import sos_ray
from sos_ray import masks
from sos_ray.config import TrainSettings
from sos_ray.formats import coco
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location
from tests.support.tools import annotation, box, cli, dataset, load, make_pool, make_run, save

PERSON, CUP = [4, 4, 20, 20], [40, 20, 10, 10]


def clean():
    shapes = enumerate([PERSON, CUP], 1)
    return dataset(
        [annotation(n, box(*b), 1, n, segmentation=masks.rectangle(b)) for n, b in shapes]
    )


def each(change):
    def apply(content):
        for item in content["annotations"]:
            change(item)

    return apply


def bare(content):
    del content["info"], content["licenses"]
    each(lambda item: (item.pop("area"), item.pop("iscrowd"), item.pop("bbox")))(content)


def shifted(by):
    def apply(content):
        for item in content["images"] + content["categories"] + content["annotations"]:
            item |= {
                key: item[key] + by for key in ("id", "image_id", "category_id") if key in item
            }

    return apply


def uncompressed(item):
    flat = masks.decode(box(*item["bbox"])).ravel("F")
    counts = np.diff(np.flatnonzero(np.diff(flat, prepend=0, append=2)), prepend=0).tolist()
    item["segmentation"] = {"size": [48, 64], "counts": counts}


def renamed(name):
    return lambda content: content["images"][0].update(file_name=name)


def url_only(content):
    del content["images"][0]["file_name"]
    content["images"][0]["coco_url"] = "http://example.com/val2017/a.png"


FORMS = {
    "clean": lambda content: None,
    "bare": bare,
    "null licences": lambda content: content.update(licenses=None, info=None),
    "ids from 0": shifted(-1),
    "huge ids": shifted(2**52),
    "parent category": lambda content: content["categories"].append({"id": 0, "name": "all"}),
    "duplicate ids": each(lambda item: item.update(id=7)),
    "id as text": each(lambda item: item.update(image_id="1")),
    "flat polygon": each(lambda item: item.update(segmentation=item["segmentation"][0])),
    "backslashes": renamed("..\\..\\upload\\a.png"),
    "absolute path": renamed("/srv/other/a.png"),
    "url only": url_only,
    "compressed": each(lambda item: item.update(segmentation=box(*item["bbox"]))),
    "uncompressed": each(uncompressed),
    "short polygon": each(lambda item: item["segmentation"].insert(0, [1, 1, 30, 30])),
    "box area": each(lambda item: item.update(area=item["area"] * 2)),
    "other case": lambda content: content["categories"][0].update(name="Person"),
}


@pytest.fixture
def run(tmp_path):
    found = {"a.png": [box(*PERSON), box(*CUP), box(0, 40, 8, 8)]}
    return make_run(tmp_path / "run", make_pool(tmp_path / "pool", ["a.png"]), found)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, run, tmp_path):
    content, file, out = clean(), tmp_path / "a.json", tmp_path / "merged.json"
    FORMS[form](content)
    file.write_text(json.dumps(content), encoding="utf-8-sig")
    summary = sos_ray.merge(run, out, file, known="voc")
    assert (summary["originals"], summary["pseudo"], summary["failed"]) == (1, 2, 0)
    merged = COCO(out)
    assert [merged.annToMask(item).sum() for item in merged.anns.values()] == [400, 100, 64]
    score = sos_ray.score(out, file, known="voc")
    assert (score["precision"], score["recall"]) == (50, 100)
    results = [
        {"image_id": content["images"][0]["id"], "score": 1, "segmentation": box(*shape)}
        for shape in (PERSON, CUP)
    ]
    assert sos_ray.evaluate(save(tmp_path / "r.json", results), file)["ap"] == pytest.approx(100)
    examples = TrainingData.read(file, Location.of(tmp_path / "pool"), TrainSettings()).examples()
    rles = [masks.to_rle(instance.segmentation, 48, 64) for instance in examples[0].instances]
    assert reference.area(rles).tolist() == [400, 100]


def test_extra_keys_and_ids_are_kept(run, tmp_path):
    content = clean() | {"project": "grün"}
    content["annotations"][0] |= {"id": 0, "attributes": {"occluded": True}}
    content["images"][0]["camera"] = 3
    sos_ray.merge(run, tmp_path / "out.json", save(tmp_path / "a.json", content))
    merged = load(tmp_path / "out.json")
    assert merged["annotations"][:2] == content["annotations"]
    assert (merged["images"], merged["project"]) == (content["images"], "grün")
    assert merged["annotations"][2] | {"segmentation": None} == {
        **{"id": 3, "image_id": 1, "category_id": 3, "iscrowd": 0, "pseudo": True},
        **{"score": 0.988, "area": 64, "bbox": [0, 40, 8, 8], "segmentation": None},
    }


def test_repairs_are_counted(tmp_path):
    content = clean()
    content["annotations"][1]["id"] = 1
    content["annotations"].append({"image_id": 1, "segmentation": [[1, 1, 9, 9]]})
    read = coco.read(save(tmp_path / "a.json", content))
    assert [item.id for item in read.annotations] == [1, 2]
    assert sorted(read.repairs.values()) == [1, 1, 1]


def test_a_missing_category_and_a_polygon_past_the_edge(tmp_path):
    content = dataset([{"image_id": 1, "segmentation": masks.rectangle([54, -5, 20, 15])}])
    read = coco.read(save(tmp_path / "a.json", content))
    assert read.categories[-1] == {"id": read.annotations[0].category_id, "name": "object"}
    assert masks.areas([read.annotations[0].rle((64, 48))])[0] == 100


def test_a_category_whose_name_is_null_has_none(tmp_path):
    content = clean() | {"categories": [{"id": 1, "name": None}, {"id": 2, "name": 0}]}
    read = coco.read(save(tmp_path / "a.json", content))
    assert [each["name"] for each in read.categories] == ["", 0]


def test_boxes_alone_are_kept_and_suppress(run, tmp_path):
    content = clean()
    each(lambda item: item.update(segmentation=[]))(content)
    summary = sos_ray.merge(run, tmp_path / "out.json", save(tmp_path / "a.json", content))
    assert (summary["originals"], summary["pseudo"]) == (2, 1)


def test_a_file_of_crowds_alone_names_the_setting(run, tmp_path):
    content = dataset([annotation(1, box(*PERSON), iscrowd=1)])
    sos_ray.merge(run, tmp_path / "out.json", save(tmp_path / "a.json", content))
    done = cli(
        "train", tmp_path / "out.json", "--images", tmp_path / "pool", "--out", tmp_path / "m"
    )
    assert done.exit_code == 2 and "train.crowd_as_objects" in done.stderr
    settings = TrainSettings(crowd_as_objects=True)
    examples = TrainingData.read(
        tmp_path / "a.json", Location.of(tmp_path / "pool"), settings
    ).examples()
    assert not examples[0].instances[0].crowd


def test_known_names(run, tmp_path):
    content = dataset(clean()["annotations"], categories=["couch", "TV"])
    words = "merge", run, "--out", tmp_path / "o.json", "--annotations"
    file = save(tmp_path / "a.json", content)
    done = cli(*words, file, "--known", "Sofa, tvmonitor", "--json")
    assert json.loads(done.stdout)["originals"] == 2
    done = cli(*words, file, "--known", "zebra")
    assert done.exit_code == 2 and "'zebra'" in done.stderr and "TV, couch" in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(dataset([annotation(1, box(*CUP), image=9)])), "image_id 9"),
        (json.dumps(clean() | {"images": clean()["images"] * 2}), "two images have the id 1"),
        (json.dumps(clean()["annotations"]), "results file"),
        (json.dumps(clean())[:-30], "not complete"),
    ],
    ids=["unlisted image", "one id twice", "results", "cut off"],
)
@pytest.mark.parametrize("stage", ["label", "merge", "train"])
def test_broken_files_are_refused_at_once(text, cause, stage, run, tmp_path):
    (file := tmp_path / "broken.json").write_text(text)
    words = {
        "label": (tmp_path / "pool", "--annotations", file),
        "merge": (run, "--annotations", file),
        "train": (file, "--images", tmp_path / "pool"),
    }
    done = cli(stage, *words[stage], "--out", tmp_path / "out")
    assert done.exit_code == 2 and "broken.json" in done.stderr and cause in done.stderr
    assert not (tmp_path / "out").exists()
