"""One mapping from an annotation file's folders to the pool's."""

import numpy as np
import pytest
from hypothesis import given

import sos_ray
from sos_ray.formats import names
from tests.support.tools import SEEDS, annotation, box, dataset, load, make_pool, make_run, save

CASES = {
    "a missing file's namesake": ("day1/1.jpg day1/2.jpg", "day1/1.jpg day2/2.jpg", "day1/1.jpg -"),
    "the only annotated one": ("day1/2.jpg", "day1/1.jpg day2/2.jpg", "-"),
    "a whole folder missing": ("day1/2.jpg", "day2/2.jpg", "-"),
    "a namesake above": ("day1/1.jpg day1/2.jpg", "day1/1.jpg 2.jpg", "day1/1.jpg -"),
    "a namesake below": ("1.jpg 2.jpg", "1.jpg old/2.jpg", "1.jpg -"),
    "a sibling folder missing": ("cats/1.jpg dogs/2.jpg", "cats/1.jpg 2.jpg", "cats/1.jpg -"),
    "from another machine": (r"D:\x\a\1.jpg D:\x\b\2.jpg", "a/1.jpg c/2.jpg", "a/1.jpg -"),
    "alike inner folders": ("a/cam/1.jpg b/cam/2.jpg", "a/cam/1.jpg c/cam/2.jpg", "a/cam/1.jpg -"),
    "another year": ("2023/cam/1.jpg", "2024/cam/1.jpg", "-"),
    "the pool is one of its folders": ("pool/1.jpg other/2.jpg", "1.jpg 2.jpg", "1.jpg -"),
    "two folders, one pool": ("a/1.jpg a/2.jpg b/2.jpg b/3.jpg", "1.jpg 2.jpg 3.jpg", "- - - -"),
    "flattened uploads": ("/up/1/a.jpg /up/2/b.jpg", "a.jpg b.jpg", "a.jpg b.jpg"),
    "a deeper pool": ("a/1.jpg b/1.jpg", "all/a/1.jpg all/b/1.jpg", "all/a/1.jpg all/b/1.jpg"),
    "a renamed root": ("/x/a/1.jpg /x/a/2.jpg", "all/a/1.jpg", "all/a/1.jpg -"),
    "a renamed folder": ("images/a.jpg", "train/a.jpg test/b.jpg", "train/a.jpg"),
    "bare and unique": ("a.jpg b.jpg c.jpg", "x/a.jpg y/b.jpg", "x/a.jpg y/b.jpg -"),
    "bare, and most recur": ("1.jpg 2.jpg", "x/1.jpg x/2.jpg y/1.jpg", "- -"),
    "bare, and one recurs": (
        "a.jpg b.jpg c.jpg",
        "x/a.jpg y/b.jpg x/c.jpg y/c.jpg",
        "x/a.jpg y/b.jpg -",
    ),
    "another split": ("/d/train/images/1.jpg", "val/images/1.jpg", "-"),
    "this very pool": ("/home/pool/cats/1.jpg", "dogs/1.jpg", "-"),
    "another camera": ("left/1.jpg", "right/1.jpg", "-"),
    "another site": ("north/cam/rgb/1.jpg", "south/cam/rgb/1.jpg", "-"),
    "uploads, one missing": (
        "/up/1/a.jpg /up/2/b.jpg /up/2/c.jpg",
        "x/a.jpg x/b.jpg",
        "x/a.jpg x/b.jpg -",
    ),
    "splits put together": (
        "train/a.jpg val/b.jpg",
        "images/a.jpg images/b.jpg",
        "images/a.jpg images/b.jpg",
    ),
    "split since": (
        "images/a.jpg images/b.jpg",
        "images/x/a.jpg images/y/b.jpg",
        "images/x/a.jpg images/y/b.jpg",
    ),
    "the folders' case": (
        "Cats/a.jpg Dogs/a.jpg",
        "cats/a.jpg dogs/a.jpg",
        "cats/a.jpg dogs/a.jpg",
    ),
    "bare and ambiguous": ("1.jpg 2.jpg", "x/1.jpg x/2.jpg y/1.jpg y/2.jpg", "- -"),
    "percent-encoded": ("/data/local-files/?d=x%C3%A9/a%2Bb.jpg", "xé/a+b.jpg", "xé/a+b.jpg"),
    "a true percent sign": ("up/a%2B.jpg", "a%2B.jpg a+.jpg", "a%2B.jpg"),
    "the extension's case": ("a.JPG b.jpg", "a.jpg b.JPG", "a.jpg b.JPG"),
    "both cases": ("up/a.JPG up/a.jpg", "a.jpg a.JPG", "a.JPG a.jpg"),
    "listed twice": ("a.jpg a.jpg", "a.jpg", "a.jpg -"),
}


def matched(written, pool):
    found = names.match(dict(enumerate(written)), pool, "/home/pool")
    return [name if isinstance(name, str) else "-" for name in found.values()]


@pytest.mark.parametrize("case", CASES)
def test_each_name_is_held_to_its_folder(case):
    written, pool, expected = map(str.split, CASES[case])
    assert matched(written, pool) == expected


@pytest.mark.parametrize(("written", "root"), [("day1", "day2"), ("/d/train/images", "val/images")])
def test_a_pool_is_not_taken_for_its_sibling(written, root):
    assert not isinstance(names.match({1: f"{written}/1.jpg"}, ["1.jpg"], f"/d/{root}")[1], str)


@given(SEEDS)
def test_no_name_leads_to_another_picture(seed):
    rng = np.random.default_rng(seed)
    every = [f"{f}/{n}.jpg" for f in ("a/x", "a/y", "b/x", "c") for n in range(4)]
    pool = ["a/x/0.jpg", *(name for name in every[1:] if rng.random() < 0.5)]
    wanted = ["a/x/0.jpg", *(name for name in every[1:] if rng.random() < 0.5)]
    there, here = rng.choice(["", "/srv/set/", "C:\\set\\", "../up/"]), rng.choice(["", "all/"])
    found = matched([there + name for name in wanted], [here + name for name in pool])
    assert found == [here + name if name in pool else "-" for name in wanted]


def test_annotations_stay_with_a_missing_picture_and_a_found_one_is_listed_once(tmp_path):
    pool = make_pool(tmp_path / "pool", ["day1/a b.png", "day2/2.png"])
    objects = [annotation(n, box(1, 1, 9, 9), n) for n in (1, 2)]
    file = save(tmp_path / "a.json", dataset(objects, ["day1/a%20b.PNG", "day1/2.png"]))
    for number, listed in enumerate([None, file]):
        run = make_run(tmp_path / f"run{number}", pool, {}, listed)
        summary = sos_ray.merge(run, tmp_path / "out.json", file)
        assert list(summary["failures"]) == ["day1/2.png"]
        images = [each["file_name"] for each in load(tmp_path / "out.json")["images"]]
        assert images == ["day1/a b.png", "day1/2.png", "day2/2.png"][: 3 - number]
