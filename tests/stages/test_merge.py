import pytest

import sos_ray
from sos_ray.errors import InputError
from tests.support.tools import box, dataset, load, make_pool, make_run, save

CELLS = [box(8 * x, 8 * y, 6, 6) for y in range(3) for x in range(8)]
TREE = [box(2, 2, 4, 4) | {"parent": 2}, box(0, 0, 30, 30), box(0, 0, 9, 9) | {"parent": 1}]
BOTTOM_UP = {"preset": "bottom-up", "model": "model"}


def run_of(tmp_path, found, **settings):
    return make_run(tmp_path / "run", make_pool(tmp_path / "pool", [*found]), found, **settings)


def test_the_cap_is_ten_and_is_reported(tmp_path):
    summary = sos_ray.merge(run_of(tmp_path, {"a.png": CELLS}), tmp_path / "out.json")
    assert (summary["pseudo"], summary["dropped"]) == (10, {"cap": 14})


def test_a_bottom_up_run_has_no_cap(tmp_path):
    run = run_of(tmp_path, {"a.png": CELLS}, **BOTTOM_UP)
    assert sos_ray.merge(run, tmp_path / "out.json")["pseudo"] == 24


@pytest.mark.parametrize(
    ("levels", "areas_and_parents"),
    [
        ("wholes", [(900, None)]),
        ("parts", [(16, 81), (81, None)]),
        ("both", [(16, 81), (900, None), (81, 900)]),
    ],
)
def test_wholes_parts_or_both(levels, areas_and_parents, tmp_path):
    run = run_of(tmp_path, {"a.png": TREE, "b.png": TREE}, **BOTTOM_UP)
    sos_ray.merge(run, tmp_path / "out.json", levels=levels)
    found = {item["id"]: item for item in load(tmp_path / "out.json")["annotations"]}
    parents = [(item, found.get(item.get("parent_id"), {})) for item in found.values()]
    assert [(item["area"], parent.get("area")) for item, parent in parents] == areas_and_parents * 2
    assert all(parent["image_id"] == item["image_id"] for item, parent in parents if parent)


def test_no_input_is_overwritten(tmp_path):
    run, file = run_of(tmp_path, {"a.png": CELLS}), save(tmp_path / "a.json", dataset([]))
    (tmp_path / "link.json").symlink_to(file)
    for out in (file, tmp_path / "link.json", run / "manifest.json"):
        with pytest.raises(InputError, match="overwrite an input"):
            sos_ray.merge(run, out, file)
    assert load(file) == dataset([])
