import base64
import codecs
import csv
import hashlib
import io
import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image
from pyarrow import fs

import sos_ray
from sos_ray import masks, storage
from sos_ray.errors import InputError
from sos_ray.formats import annotations, images
from sos_ray.storage import Location
from tests.support.tools import (
    SEEDS,
    contents,
    dataset,
    load,
    make_pool,
    make_run,
    picture,
    random_boxes,
    save,
)

SIZE = WIDTH, HEIGHT = 64, 48
CLASSES = ["cup", "no", "tête à tête"]
TRIANGLE = [4, 4, 40, 8, 20, 40]
SCENE = {"a.png": [("cup", [8, 6, 16, 12]), ("no", TRIANGLE)], "b.png": []}
BOXES = {"a.png": [("cup", [8, 6, 16, 12])], "b.png": []}


def random_scene(seed):
    """For each image, classes with a box of 4 numbers or a polygon."""
    rng = np.random.default_rng(seed)

    def shape():
        if rng.random() < 0.5:
            return rng.integers(1, 24, 4).tolist()
        angles = np.linspace(0, 2 * np.pi, rng.integers(3, 8), endpoint=False)
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(4, 12)
        return (ring + rng.uniform(13, 35, 2)).round(2).ravel().tolist()

    counts = {"a.png": rng.integers(1, 5), "b 1.png": rng.integers(4), "é.2.png": rng.integers(2)}
    return {
        name: [(CLASSES[rng.integers(3)], shape()) for _ in range(count)]
        for name, count in counts.items()
    }


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    return file


def as_coco(folder, scene):
    objects = [(n, *item) for n, items in enumerate(scene.values(), 1) for item in items]
    written = [
        {"id": number, "image_id": image, "category_id": CLASSES.index(label) + 1}
        | ({"bbox": shape} if len(shape) == 4 else {"segmentation": [shape]})
        for number, (image, label, shape) in enumerate(objects, 1)
    ]
    return save(folder / "twin.json", dataset(written, list(scene), categories=CLASSES))


def via_region(shape, **values):
    if isinstance(shape, list) and len(shape) == 4:
        shape = dict(zip(("name", "x", "y", "width", "height"), ["rect", *shape], strict=True))
    elif isinstance(shape, list):
        shape = {"name": "polygon", "all_points_x": shape[::2], "all_points_y": shape[1::2]}
    return {"shape_attributes": shape, "region_attributes": values}


def via_entries(scene, hold=list, value=str):
    return {
        f"{name}123": {
            "filename": name,
            "size": 123,
            "regions": hold(via_region(shape, thing=value(label)) for label, shape in items),
            "file_attributes": {},
        }
        for name, items in scene.items()
    }


def as_via1(folder, scene):
    return save(folder / "via.json", via_entries(scene, lambda regions: dict(enumerate(regions))))


def as_via2(folder, scene):
    return save(folder / "via.json", via_entries(scene, value=lambda x: {x: True, "other": False}))


def as_via_project(folder, scene):
    options = {"type": "dropdown", "options": dict(enumerate(CLASSES))}
    project = {
        "_via_settings": {},
        "_via_img_metadata": via_entries(scene, value=lambda label: str(CLASSES.index(label))),
        "_via_attributes": {"region": {"thing": options}, "file": {}},
    }
    return save(folder / "via.json", project)


def as_via_csv(folder, scene):
    text = io.StringIO()
    text.write("#filename,file_size,file_attributes,region_count,region_id,")
    text.write("region_shape_attributes,region_attributes\n")
    for name, items in scene.items():
        regions = [via_region(shape, thing=label) for label, shape in items] or [via_region({})]
        for n, region in enumerate(regions):
            cells = map(json.dumps, region.values())
            csv.writer(text, lineterminator="\n").writerow([name, 1, "{}", len(items), n, *cells])
    return write(folder / "via.csv", text.getvalue())


def labelme_shape(label, shape, kind=None, **more):
    if kind is None and len(shape) == 4:
        x, y, width, height = shape
        shape, kind = [x + width, y, x, y + height], "rectangle"
    points = np.reshape(shape, (-1, 2)).tolist()
    return {"label": label, "points": points, "group_id": None, "shape_type": kind} | more


def labelme_file(file, shapes, image="a.png", **more):
    content = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": image}
    content |= {"imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    return write(file, json.dumps(content | more, indent=2, ensure_ascii=False))


def as_labelme(folder, scene):
    for name, items in scene.items():
        shapes = [labelme_shape(*item) for item in items]
        labelme_file((folder / name).with_suffix(".json"), shapes, name)
    return folder


def voc_file(file, items, image="a.png", size=SIZE):
    def place(shape):
        if len(shape) > 4:
            tags = [f"{axis}{n + 1}" for n in range(len(shape) // 2) for axis in "xy"]
            return "polygon", zip(tags, np.add(shape, 1).tolist(), strict=True)
        x, y, width, height = shape
        return "bndbox", {
            "xmin": x + 1,
            "ymin": y + 1,
            "xmax": x + width,
            "ymax": y + height,
        }.items()

    text = f"<annotation>\n<filename>{image}</filename>\n"
    text += "<size><width>{}</width><height>{}</height></size>\n".format(*size)
    for label, shape in items:
        kind, values = place(shape)
        inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values)
        text += f"<object><name>{label}</name><{kind}>{inner}</{kind}></object>\n"
    return write(file, text + "</annotation>\n")


def as_voc(folder, scene):
    for name, items in scene.items():
        voc_file((folder / name).with_suffix(".xml"), items, name)
    return folder


def yolo_labels(folder, scene, ending=""):
    for name, items in scene.items():
        lines = ""
        for label, shape in items:
            if len(shape) == 4:
                shape = [shape[0] + shape[2] / 2, shape[1] + shape[3] / 2, *shape[2:]]
            shares = (np.reshape(shape, (-1, 2)) / SIZE).ravel()
            lines += f"{CLASSES.index(label)} {' '.join(f'{n:.6f}' for n in shares)}{ending}\n"
        write((folder / name).with_suffix(".txt"), lines)


def as_yolo(folder, scene):
    yolo_labels(folder, scene)
    return write(folder / "data.yaml", f"train: .\nval: .\nnames: [{', '.join(CLASSES)}]\n")


def as_labelimg(folder, scene):
    yolo_labels(folder, scene, ending=" 0.87")
    return write(folder / "classes.txt", "\n".join(CLASSES) + "\n").parent


WRITERS = [as_via1, as_via2, as_via_project, as_via_csv, as_labelme, as_voc, as_yolo, as_labelimg]
every_format = pytest.mark.parametrize("writer", WRITERS)


def meaning(place):
    """All but the ids."""
    read = annotations.read(place)
    titles = {category["id"]: category["name"] for category in read.categories}

    def plain(item):
        outline = np.round(item.segmentation(), 4).tolist()
        return titles[item.category_id], np.round(item.box, 4).tolist(), outline, item.area

    return {
        record.name: (record.size, [plain(item) for item in read.by_image.get(record.id, [])])
        for record in read.images.values()
    }


def twin(tmp_path, scene, prefix=""):
    return meaning(as_coco(tmp_path, {prefix + name: items for name, items in scene.items()}))


def pixels(place):
    read = annotations.read(place)
    return [masks.decode(item.rle(SIZE)).astype(bool) for item in read.annotations]


@every_format
@settings(max_examples=12)
@given(seed=SEEDS)
def test_it_reads_as_its_coco_twin(writer, tmp_path_factory, seed):
    root, scene = tmp_path_factory.mktemp("twin"), random_scene(seed)
    assert meaning(writer(make_pool(root / "photos", list(scene)), scene)) == twin(root, scene)


@every_format
@settings(max_examples=3)
@given(seed=SEEDS)
def test_it_merges_as_its_coco_twin(writer, tmp_path_factory, seed):
    root, scene = tmp_path_factory.mktemp("merge"), random_scene(seed)
    photos = make_pool(root / "photos", [*scene, "new.png"])
    rng = np.random.default_rng(seed)
    run = make_run(root / "run", photos, {n: random_boxes(rng, 8) for n in [*scene, "new.png"]})
    sos_ray.merge(run, root / "from-coco.json", as_coco(root, scene))
    sos_ray.merge(run, root / "imported.json", writer(photos, scene))

    def merged(file):
        read = annotations.read(file)
        titles = {category["id"]: category["name"] for category in read.categories}
        return sorted(
            (read.names[a.image_id], titles[a.category_id], a.pseudo, a.rle(SIZE)["counts"])
            for a in read.annotations
        )

    assert merged(root / "imported.json") == merged(root / "from-coco.json")


@every_format
def test_files_as_windows_and_a_mac_save_them(writer, tmp_path):
    photos = make_pool(tmp_path / "photos", list(SCENE))
    place = writer(photos, SCENE)
    for file in [file for file in photos.iterdir() if file.suffix != ".png"]:
        text = file.read_bytes().replace(b"\n", b"\r\n")
        file.write_bytes(codecs.BOM_UTF8 + text + b"\r\n\r\n")
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\7\xff")
    assert meaning(place) == twin(tmp_path, SCENE)


@every_format
def test_ids_stay_and_the_digest_follows_the_annotations(writer, tmp_path):
    def ids(place):
        return {(item.id, item.image_id) for item in annotations.read(place).annotations}

    photos = make_pool(tmp_path, list(SCENE))
    before, digest = ids(place := writer(photos, SCENE)), annotations.digest(place)
    for _ in range(2):
        sos_ray.convert(place, photos / "merged.json")
        sos_ray.export(place, photos / "polygons.json")
    assert meaning(photos / "merged.json") == meaning(place)
    assert annotations.digest(place) == digest
    writer(make_pool(photos, ["0.png"]), {"0.png": [("cup", TRIANGLE)]} | SCENE)
    assert before < ids(place) and annotations.digest(place) != digest


@every_format
def test_no_annotation_file_is_overwritten(writer, tmp_path):
    place = writer(make_pool(tmp_path, list(SCENE)), SCENE)
    before = contents(tmp_path)
    for name in before:
        with pytest.raises(InputError, match=r"overwrite an input|nothing shows"):
            sos_ray.convert(place, tmp_path / name)
    assert contents(tmp_path) == before


@every_format
def test_on_a_remote_store(writer, tmp_path, monkeypatch):
    place = writer(make_pool(tmp_path / "photos", list(SCENE)), SCENE)
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_filesystem", lambda uri: (store, "photos"))
    remote = f"store://bucket/{place.name if place.is_file() else ''}"
    assert meaning(remote) == meaning(place)
    assert annotations.digest(remote) == annotations.digest(place)


def test_the_digest_of_a_coco_file_is_its_sha256(tmp_path):
    file = as_coco(tmp_path, SCENE)
    assert annotations.digest(file) == hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("shape", [(48, 64), (500, 600)])
def test_the_size_in_a_header_is_the_decoded_size(suffix, orientation, shape, tmp_path):
    exif, file = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = orientation
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    Image.fromarray(noise).save(file, exif=exif, method=0, compress_level=0)
    if suffix == ".png":  # with its EXIF chunk moved behind the pixels
        data = file.read_bytes()
        start, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
        file.write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    upright = shape if orientation == 6 else shape[::-1]
    assert images.size(Location.of(file)) == images.read(Location.of(file)).size == upright


def via_file(folder, *regions):
    return save(folder / "via.json", {"a": {"filename": "a.png", "size": -1, "regions": regions}})


def test_via_curves_and_lines(tmp_path):
    file = via_file(
        make_pool(tmp_path, ["a.png"]),
        via_region({"name": "circle", "cx": 30, "cy": 24, "r": 15}),
        via_region({"name": "ellipse", "cx": 30, "cy": 24, "rx": 20, "ry": 6, "theta": 0.785}),
        via_region({"name": "polyline", "all_points_x": [0, 20, 20], "all_points_y": [0, 0, 20]}),
        via_region({"name": "polyline", "all_points_x": [0, 20], "all_points_y": [0, 0]}),
        via_region({"name": "point", "cx": 3, "cy": 3}),
    )
    circle, ellipse, closed = pixels(file)
    areas = [circle.sum(), ellipse.sum(), closed.sum()]
    assert areas == pytest.approx([math.pi * 225, math.pi * 120, 200], rel=0.06)
    assert ellipse[34, 40] and not ellipse[14, 40]
    assert annotations.read(file).repairs == {"points and lines, passed over": 2}


@pytest.mark.parametrize(
    ("values", "classes", "warns"),
    [
        ([{}, {"note": " "}], ["object", "object"], False),
        ([{"name": "Swan", "Type": "bird", "good": {"light": True}}], ["bird"], False),
        ([{"class": "cup"}, {"note": "blurred"}], ["cup", "object"], False),
        ([{"animal": "cat"}, {"vehicle": "bus"}], ["cat", "bus"], False),
        ([{"tags": {"dog": True, "cat": True}}], ["cat+dog"], False),
        ([{"age": "3", "fish_type": "cod"}], ["cod"], True),
    ],
)
def test_the_class_of_a_via_region(values, classes, warns, tmp_path):
    file = via_file(tmp_path, *(via_region(TRIANGLE, **each) for each in values))
    assert [item[0] for item in meaning(file)["a.png"][1]] == classes
    assert bool(annotations.read(file).repairs) == warns


def test_via_away_from_its_images(tmp_path):
    file, photos = as_via2(tmp_path, SCENE), make_pool(tmp_path / "photos", list(SCENE))
    sos_ray.merge(make_run(tmp_path / "run", photos, {}), tmp_path / "merged.json", file)
    assert {(i["width"], i["height"]) for i in load(tmp_path / "merged.json")["images"]} == {SIZE}
    for stage in (sos_ray.convert, sos_ray.export):
        with pytest.raises(InputError, match=r"a\.png has no width and height"):
            stage(file, tmp_path / "out.json")


def encoded(image):
    image.save(data := io.BytesIO(), "PNG")
    return base64.b64encode(data.getvalue()).decode()


def test_labelme_groups_masks_and_curves(tmp_path):
    patch = encoded(Image.fromarray(np.ones((6, 10), np.uint8)))
    shapes = [
        labelme_shape("cup", [0, 0, 10, 0, 10, 10, 0, 10], group_id=0),
        labelme_shape("cup", [20, 0, 5, 5], group_id=0),
        labelme_shape("no", [30, 24, 39, 36], "circle", group_id=0),
        labelme_shape("no", [60, -2, 69, 3], "mask", mask=patch, group_id=1),
        labelme_shape("no", [0, 0, 3, 3], group_id=1),
        labelme_shape("no", [10, 20, 19, 25], "mask", mask=patch),
        labelme_shape("no", [3, 3], "point"),
        labelme_shape("no", TRIANGLE, "linestrip"),
    ]
    embedded = {"imageData": encoded(picture()), "imageWidth": None, "imageHeight": None}
    file = labelme_file(tmp_path / "a.json", shapes, **embedded)
    pieces, circle, at_the_edge, mask = pixels(file)
    assert pieces.sum() == 125 and circle.sum() == pytest.approx(math.pi * 225, rel=0.03)
    assert at_the_edge[:4, 60:].all() and at_the_edge.sum() == 16 + 9
    assert mask[20:26, 10:20].all() and mask.sum() == 60
    assert annotations.read(file).repairs == {"points and lines, passed over": 2}


def test_each_file_finds_its_image(tmp_path):
    one = make_pool(tmp_path / "one", ["images/a.png", "day1/a.png", "day1/renamed.png"])
    labelme_file(one / "labels/a.json", [], "..\\images\\a.png")
    labelme_file(one / "day1/a.json", [], "C:\\work\\a.png")
    labelme_file(one / "day1/renamed.json", [], "a.png")
    labelme_file(one / "day2/a.json", [], "a.png")
    assert set(meaning(one)) == {"images/a.png", "day1/a.png", "day1/renamed.png", "day2/a.png"}
    assert set(meaning(one / "labels")) == {"../images/a.png"}
    assert set(meaning(one / "day1/renamed.json")) == {"renamed.png"}

    two = make_pool(tmp_path / "two", ["JPEGImages/a.jpg", "SegmentationClass/a.png"])
    voc_file(two / "Annotations/a.xml", BOXES["a.png"], "a", size=(0, 0))
    write(two / "JPEGImages/a.jpg.aux.xml", "<PAMDataset/>")
    write(two / "notes.json", "{")
    assert meaning(two) == {"JPEGImages/a.jpg": twin(tmp_path, BOXES)["a.png"]}
    assert meaning(two / "Annotations")["a.jpg"][0] is None


def test_voc_counts_from_one_and_leaves_parts_out(tmp_path):
    corners = "<bndbox><xmin>{}</xmin><ymin>1</ymin><xmax>10</xmax><ymax>5</ymax></bndbox>"
    part = f"<part><name>hand</name>{corners.format(7)}</part>"
    objects = "".join(f"<object>{part}<name>a</name>{corners.format(x)}</object>" for x in (0, 1))
    read = annotations.read(write(tmp_path / "a.xml", f"<annotation>{objects}</annotation>"))
    assert [item.box for item in read.annotations] == [(0, 0, 10, 5)] * 2


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "path: ../datasets/gone\ntrain: [train/images]\nval: train/images\ntest:",
        "path: {root}\ntrain: train",
        "train: C:\\data\\set\\train\\images",
        "train: list.txt",
    ],
)
def test_the_places_in_a_data_yaml(paths, tmp_path):
    root = tmp_path / "set"
    make_pool(root / "train/images", list(SCENE))
    make_pool(tmp_path / "train/images", ["of-another-set.png"])
    yolo_labels(root / "train/labels", {"a.png": SCENE["a.png"]})
    write(root / "list.txt", "/content/set/train/images/a.png\n\n.\\train\\images\\b.png\n")
    write(root / "data.yaml", paths.format(root=root) + "\nnames:\n  0: cup\n  1: no\n")
    assert meaning(root) == meaning(root / "data.yaml") == twin(tmp_path, SCENE, "train/images/")


def test_label_studios_yolo_folder(tmp_path):
    make_pool(tmp_path / "set/images", list(SCENE))
    yolo_labels(tmp_path / "set/labels", SCENE)
    file = write(tmp_path / "set/classes.txt", "cup\nno")
    save(tmp_path / "set/notes.json", {"categories": []})
    assert meaning(file) == meaning(file.parent) == twin(tmp_path, SCENE, "images/")


def test_yolo_keypoints_and_a_damaged_image(tmp_path):
    make_pool(tmp_path, ["a.png"])
    for name in "ab":
        write(tmp_path / f"{name}.txt", "0 0.25 0.25 0.25 0.25 0.1 0.1 2 0.3 0.3 2\n")
    write(tmp_path / "b.png", "no image")
    write(tmp_path / "data.yaml", "train: .\nkpt_shape: [2, 3]\nnames: [cup]")
    assert meaning(tmp_path) == twin(tmp_path, BOXES) | {"b.png": (None, [])}
    assert "b.png" in next(iter(annotations.read(tmp_path).repairs))


@pytest.mark.parametrize("writer", [as_labelme, as_voc, as_labelimg])
def test_a_yolo_export_reads_back_and_leaves_its_source_as_it_was(writer, tmp_path):
    scene = {"a.png": [("no", TRIANGLE)], "b.png": []}
    photos = make_pool(tmp_path / "photos", list(scene))
    source = writer(shutil.copytree(photos, tmp_path / "source"), scene)
    sos_ray.export(source, out := source / "yolo", photos, format="yolo")
    assert meaning(out) == twin(tmp_path, scene, "images/")
    assert meaning(source) == twin(tmp_path, scene)
    with pytest.raises(InputError, match="overwrite an input"):
        sos_ray.export(out, out, format="yolo")


def test_supervision_finds_the_same_boxes(tmp_path):
    loaders = pytest.importorskip("supervision").DetectionDataset
    scene = {name: [i for i in items if len(i[1]) == 4] for name, items in random_scene(3).items()}
    voc, yolo = (make_pool(tmp_path / name, list(scene)) for name in ("voc", "yolo"))
    theirs = {
        as_voc(voc, scene): loaders.from_pascal_voc(str(voc), str(voc)),
        yolo: loaders.from_yolo(str(yolo), str(yolo), str(as_yolo(yolo, scene))),
    }
    assert any(scene.values())
    for folder, other in theirs.items():
        for name, (_, items) in meaning(folder).items():
            corners = [[x, y, x + width, y + height] for _, (x, y, width, height), *_ in items]
            expected = other.annotations[str(folder / name)].xyxy
            np.testing.assert_allclose(np.reshape(corners, (-1, 4)), expected, atol=0.01)


CSV_TITLES = "Filename;File_size;Region_shape_attributes;Region_attributes"
ENTITY = '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>'
LABELME = '{"imagePath": "a.png", "shapes": [{"points": %s, "shape_type": "%s"}]}'


@pytest.mark.parametrize(
    ("writer", "name", "text", "cause"),
    [
        (as_labelme, "a.json", '{"shapes": [', "not complete, valid JSON"),
        (as_labelme, "a.json", "", "not complete, valid JSON"),
        (as_labelme, "a.json", LABELME % ("[[1]]", "polygon"), r"shapes\[0\].points"),
        (as_labelme, "a.json", LABELME % ("[[1, 1]]", "circle"), "takes 2 points"),
        (as_labelme, "a.json", LABELME % ("[[1, 1]]", "mask"), "lacks its `mask`"),
        (as_labelme, "a.json", LABELME % ("[[1, 1]]", "cuboid"), "'cuboid' is not known"),
        (as_labelme, "a.json", LABELME % ("[[1, 1], [1e9, 2]]", "rectangle"), "within 1,000,000"),
        (as_labelme, "c.json", LABELME % ("[[1, 1], [9, 9]]", "rectangle"), "both annotate a.png"),
        (as_labelme, "a.xml", "<annotation/>", "LabelMe .* and of Pascal VOC"),
        (as_voc, "a.xml", "<annotation>", "not complete, valid XML"),
        (as_voc, "a.xml", ENTITY, "entities"),
        (as_voc, "a.xml", "<annotation><object/></annotation>", "object 1: no bndbox/xmin"),
        (as_yolo, "a.txt", "\n0 32 24 10 10", "line 2: 32 is not a share"),
        (as_yolo, "a.txt", "0 nan 0.5 0.1 0.1", "nan is not a share"),
        (as_yolo, "a.txt", "3 0.5 0.5 0.1 0.1", "class 3 is not among the 3"),
        (as_yolo, "a.txt", "0 0,5 0,5 0,1 0,1", "'0,5' is not a number"),
        (as_yolo, "a.txt", "0 0.5 0.5", "a box of 4 numbers"),
        (as_yolo, "data.yaml", "train: [", "not valid YAML"),
        (as_yolo, "data.yaml", "train: .", "no `names`"),
        (as_yolo, "data.yaml", "train: gone\nnc: 3", "gone, which is not there"),
        (as_labelimg, "classes.txt", "cup\n\nno", "line 2 is blank"),
        (as_via2, "via.json", '{"a": {"filename": "a", "regions": 3}}', "regions"),
        (as_via2, "via.json", '{"project": {}, "file": {}, "metadata": {}}', "VIA 3"),
        (as_via2, "via.json", "{}", "not a COCO annotation file"),
        (as_via_csv, "via.csv", "image,x,y", "no column filename"),
        (as_via_csv, "via.csv", f"{CSV_TITLES}\nTotal;3;;", "line 2 lacks"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(writer, name, text, cause, tmp_path):
    place = writer(make_pool(tmp_path, list(SCENE)), SCENE)
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=cause) as error:
        annotations.read(place)
    assert name in str(error.value)


def test_a_list_does_not_lead_out_of_the_data_set(tmp_path):
    yolo_labels(make_pool(tmp_path / "other", list(SCENE)), SCENE)
    write(tmp_path / "set/list.txt", "../other/a.png")
    with pytest.raises(InputError, match="not in the data set's folder"):
        annotations.read(write(tmp_path / "set/data.yaml", "train: list.txt\nnc: 3"))


def test_a_folder_without_annotations(tmp_path):
    as_coco(make_pool(tmp_path, ["a.png"]), SCENE)
    with pytest.raises(InputError, match="name the file itself"):
        annotations.read(tmp_path)
