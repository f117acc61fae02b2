import numpy as np
import pytest
import supervision
from hypothesis import given
from pycocotools import mask as reference
from pycocotools.coco import COCO

import sos_ray
from sos_ray import masks
from sos_ray.errors import InputError
from sos_ray.formats import polygons
from tests.support.tools import SEEDS, annotation, box, dataset, make_pool, save

SIZE = 400, 300


@given(SEEDS)
def test_polygons_cover_exactly_their_mask(seed):
    mask = np.random.default_rng(seed).random((12, 15)) < 0.6
    pieces = polygons.pieces(masks.encode(mask))
    for rings in (pieces, [[ring for piece in pieces for ring in piece]]):
        flat = [polygons.joined(piece).ravel().tolist() for piece in rings]
        drawn = reference.merge(reference.frPyObjects(flat, 12, 15))
        assert np.array_equal(reference.decode(drawn), mask)


@pytest.fixture
def shape():
    """A ring, an island in its hole, and a piece apart."""
    y, x = np.indices(SIZE[::-1])
    radius = np.hypot(x - 140, y - 150)
    return ((radius > 60) & (radius < 120)) | (radius < 25) | ((x > 320) & (y < 90))


@pytest.fixture
def merged(shape, tmp_path):
    objects = [annotation(1, masks.encode(shape), category=2, score=0.9)]
    objects.append(annotation(2, box(0, 0, 9, 9, SIZE), iscrowd=1))
    return save(tmp_path / "a.json", dataset(objects, size=SIZE, categories=["a: b", "no"]))


def test_coco_reads_back_with_pycocotools(merged, shape, tmp_path):
    sos_ray.export(merged, tmp_path / "out.json", tolerance=0)
    read = COCO(tmp_path / "out.json")
    assert len(read.anns[1]["segmentation"]) == 3 and read.anns[1]["score"] == 0.9
    assert np.array_equal(read.annToMask(read.anns[1]), shape)


def test_yolo_reads_back_with_supervision(merged, shape, tmp_path):
    out, folder = tmp_path / "yolo", make_pool(tmp_path / "pool", ["a.png"], SIZE)
    assert sos_ray.export(merged, out, folder, format="yolo")["crowds_left_out"] == 1
    paths = map(str, (out / "images", out / "labels", out / "data.yaml"))
    read = supervision.DetectionDataset.from_yolo(*paths, force_masks=True)
    ((_, _, found),) = read
    assert [read.classes[index] for index in found.class_id] == ["no"]
    mask = np.asarray(found.mask[0])
    assert (mask & shape).sum() / (mask | shape).sum() > 0.95 and not mask[150, 100]


def test_yolo_stays_in_its_folder_and_spares_others_labels(tmp_path):
    content = dataset([annotation(1, box(1, 1, 9, 9))], ["..\\..\\a.png"])
    file = save(tmp_path / "a.json", content)
    sos_ray.export(file, tmp_path / "out", format="yolo")
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.txt")}
    assert written == {"out/labels/a.txt", "out/train.txt", "out/val.txt"}
    (tmp_path / "out/data.yaml").write_text("names: [mine]")
    with pytest.raises(InputError, match="has been changed"):
        sos_ray.export(file, tmp_path / "out", format="yolo")


def test_yolo_refuses_two_images_with_one_stem(tmp_path):
    file = save(tmp_path / "a.json", dataset([], ["a.png", "a.jpg"]))
    with pytest.raises(InputError, match="one YOLO label file"):
        sos_ray.export(file, tmp_path / "out", format="yolo")


def test_by_default_a_polygon_has_few_vertices_and_keeps_its_mask(tmp_path):
    y, x = np.indices(SIZE[::-1])
    shapes = [np.hypot(x - 200, y - 150) < radius for radius in (2, 12, 40, 140)] + [x - y == 0]
    objects = [annotation(n, masks.encode(each)) for n, each in enumerate(shapes, 1)]
    sos_ray.export(save(tmp_path / "a.json", dataset(objects, size=SIZE)), tmp_path / "out.json")
    read = COCO(tmp_path / "out.json")
    for number, shape in enumerate(shapes, 1):
        mask = read.annToMask(read.anns[number]) > 0
        assert (mask & shape).sum() / (mask | shape).sum() > 0.93
        assert number == 5 or len(read.anns[number]["segmentation"][0]) <= 2 * 32


def test_yolos_split_holds_images_out_and_stays_as_the_pool_grows(tmp_path):
    def sides(count):
        file = save(tmp_path / "a.json", dataset([], [f"{n}.png" for n in range(count)]))
        sos_ray.export(file, tmp_path / "out", format="yolo")
        return [set((tmp_path / f"out/{s}.txt").read_text().split()) for s in ("train", "val")]

    (train, val), (more_train, more_val) = sides(100), sides(200)
    assert not train & val and 10 <= len(val) <= 30 and len(train | val) == 100
    assert train < more_train and val < more_val
    assert list(map(len, sides(2))) == [1, 1]
