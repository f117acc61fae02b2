from dataclasses import replace

import numpy as np
from hypothesis import given

from sos_ray.storage import Location
from sos_ray.store.features import NAMES
from sos_ray.store.shards import Shards
from sos_ray.table import NONE, MaskTable
from tests.support.tools import SEEDS, box, random_boxes


def random_table(rng, name, count):
    columns = {
        "prompts": rng.integers(NONE, 9, count),
        "parents": np.array([rng.integers(NONE, n) for n in range(count)], int),
        "class_names": rng.choice(np.array(["cup", None], object), count),
        "appearance": rng.integers(-127, 128, (count, 384), np.int8),
    }
    columns = {key: column for key, column in columns.items() if rng.random() < 0.6}
    features = rng.random((count, len(NAMES)), np.float32)
    rles, scores = random_boxes(rng, count), rng.random(count).round(4)
    return MaskTable.of(
        name, (64, 48), "sam", rles, scores, feature_names=NAMES, features=features, **columns
    )


def plain(table):
    return [vars(m) | {"appearance": np.asarray(m.appearance).tolist()} for m in table]


@given(SEEDS)
def test_a_table_comes_back_from_parquet_as_it_went_in(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), Location.of(tmp_path_factory.mktemp("shards"))
    tables = {name: random_table(rng, name, rng.integers(5)) for name in "abcd"}
    shards, size = Shards(folder, with_features=True), {"width": 64, "height": 48, "listed_at": 1}
    rows = [{"file_name": name, "masks": table, **size} for name, table in tables.items()]
    shards.append([*rows[:2], {"file_name": "failed", "error": "bad", **size}, *rows[2:]])
    wanted = {name: head for name, head in shards.heads().items() if name != "a"}
    found = {row["file_name"]: row.get("masks") for row in shards.rows(wanted)}
    assert found.pop("failed") is None
    assert {n: plain(t) for n, t in found.items()} == {n: plain(tables[n]) for n in "bcd"}


@given(SEEDS)
def test_taking_masks_keeps_ids_and_levels_and_finds_the_nearest_whole(seed):
    rng = np.random.default_rng(seed)
    parents = np.array([rng.integers(NONE, n) for n in range(8)])
    table = replace(random_table(rng, "a", 8), parents=parents)
    chosen = rng.permutation(8)[:5].tolist()
    taken = table.take(chosen)
    assert taken.ids.tolist() == table.ids[chosen].tolist()
    for place, index in enumerate(chosen):
        above = [index]
        while parents[above[-1]] != NONE:
            above.append(parents[above[-1]])
        nearest = next((chosen.index(each) for each in above[1:] if each in chosen), NONE)
        assert (taken.levels[place], taken.parents[place]) == (len(above) - 1, nearest)


def test_an_id_is_that_of_the_image_and_the_mask_as_first_found():
    rles = [box(1, 1, 9, 9), box(2, 2, 9, 9)]
    table = MaskTable.of("a.png", (64, 48), "sam", rles, [0.9, 0.8])
    assert table.ids.tolist() == [8102088642128524, 6035231833314566]
    assert MaskTable.of("a.png", (64, 48), "sam", rles[1:], [0.1]).ids[0] == table.ids[1]
    assert table.with_shapes(rles[::-1]).ids.tolist() == table.ids.tolist()
    assert not set(replace(table, image="b.png").ids) & set(table.ids)


def test_joined_tables_keep_their_ids_classes_and_parents():
    shapes = [box(0, 0, 9, 9), box(20, 0, 20, 20), box(22, 2, 5, 5)]
    named = MaskTable.of(
        "a", (64, 48), "sam", shapes[:1], [1], class_names=np.array(["cup"], object)
    )
    tree = MaskTable.of("a", (64, 48), "sam", shapes[1:], [1, 1], parents=np.array([NONE, 0]))
    joined = named.followed_by(tree)
    assert [(m.class_name, m.parent) for m in joined] == [("cup", None), (None, None), (None, 1)]
    assert joined.ids.tolist() == [*named.ids, *tree.ids] and joined.levels.tolist() == [0, 0, 1]
