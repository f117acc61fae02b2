import pytest

from sos_ray.errors import InputError
from sos_ray.formats import coco, pool
from sos_ray.storage import Location
from tests.support.tools import dataset, make_pool, save

NAMES = ["A.JPG", "a/x.png", "b/x.png", "c.webp", "d.bmp", "e.tiff", "é f/straße 1.jpeg"]


def test_pictures_are_found_and_clutter_is_passed_over(tmp_path):
    make_pool(tmp_path, NAMES)
    for name in (".DS_Store", "._A.JPG", "Thumbs.db", "labels.json", "phone.HEIC", "raw.nef"):
        (tmp_path / name).write_text("x")
    entries = pool.list_pool(Location.of(tmp_path))
    assert [entry.name for entry in entries if not entry.problem] == NAMES
    assert [entry.name for entry in entries if entry.problem] == ["phone.HEIC", "raw.nef"]
    assert len({entry.id for entry in entries}) == len(entries)


@pytest.mark.parametrize(
    ("written", "found"),
    [
        ("a\\x.png", "a/x.png"),
        ("images\\c.webp", "c.webp"),
        ("..\\..\\upload\\c.webp", "c.webp"),
        ("/home/elsewhere/b/x.png", "b/x.png"),
        ("C:\\data\\d.bmp", "d.bmp"),
        ("e\u0301 f/straße 1.jpeg", "é f/straße 1.jpeg"),
        ("x.png", "ambiguous"),
        ("../outside.png", "missing"),
    ],
)
def test_names_from_other_machines(tmp_path, written, found):
    make_pool(tmp_path, ["outside.png"])
    annotations = coco.read(save(tmp_path / "a.json", dataset([], [written, "A.JPG"])))
    entry, _ = pool.list_pool(Location.of(make_pool(tmp_path / "pool", NAMES)), annotations)
    assert found in (entry.problem or entry.name)
    assert entry.problem or entry.name == found


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        pool.list_pool(Location.of(tmp_path))
