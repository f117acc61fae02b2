import os

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from pyarrow import parquet

import sos_ray
from sos_ray.errors import InputError
from sos_ray.formats import pool
from sos_ray.stages.changes import unfinished
from sos_ray.storage import Location
from sos_ray.store import shards
from sos_ray.store.run import Listing, Run
from sos_ray.store.shelf import Shelf
from sos_ray.store.writer import Writer
from sos_ray.table import MaskTable
from tests.support.tools import SEEDS, box, load, make_pool, make_run, picture, save


@given(SEEDS)
def test_compaction_keeps_each_images_latest_row_in_few_shards(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("shards")
    store, latest = shards.Shards(Location.of(folder)), {}
    for moment in rng.permutation(12).tolist():
        names = [str(name) for name in rng.choice(20, 2, replace=False)]
        store.append([{"file_name": name, "listed_at": moment} for name in names])
        latest |= {name: max(moment, latest.get(name, 0)) for name in names}
        if rng.random() < 0.2:
            store.compact()
    assert {name: head.listed_at for name, head in store.compact().items()} == latest
    assert len(parquet.read_table(folder)) == len(latest)
    assert len(list(folder.iterdir())) <= 8


@pytest.mark.parametrize("group_bytes", [1, 10**9])
def test_a_sample_of_a_large_run_is_read_from_a_few_row_groups(group_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_GROUP_BYTES", group_bytes)
    store = shards.Shards(Location.of(tmp_path))
    tables = [
        MaskTable.of(f"{n}", (64, 48), "sam", [box(n % 50, 1, 9, 9)], [1]) for n in range(2500)
    ]
    size = {"width": 64, "height": 48, "listed_at": 1}
    store.append([size | {"file_name": each.image, "masks": each} for each in tables])
    heads = store.heads()
    with monkeypatch.context() as patch:
        patch.delattr(shards.Shards, "masks")
        sample = Shelf(store, heads).sample
    assert len(sample) == 300 and len({int(each.image) // 500 for each in sample}) == 5
    assert all(each.counts == tables[int(each.image)].counts for each in sample)
    store.append([size | {"file_name": "0", "masks": tables[0], "listed_at": 2}])
    store.compact()
    assert Shelf(store, heads).table("7").counts == tables[7].counts


@pytest.fixture
def run(tmp_path):
    found = {"a.png": [box(1, 1, 9, 9)]}
    return make_run(tmp_path / "run", make_pool(tmp_path / "pool", ["a.png"]), found)


def test_released_rows_without_parents_or_features_open(released):
    for file in (released / "authors/labels").iterdir():
        table = parquet.read_table(file)
        kind = table.schema.field("masks").type.value_type
        fewer = pa.struct([field for field in kind if field.name not in ("parent", "features")])
        place = table.schema.get_field_index("masks")
        parquet.write_table(
            table.cast(table.schema.set(place, pa.field("masks", pa.list_(fewer)))), file
        )
    for _ in range(2):
        sos_ray.merge("authors", "new.json", "mine.json")
        assert load("new.json") == load("merged.json")
        Run("authors").shards.compact()


def test_a_later_format_is_refused(run):
    save(run / "manifest.json", load(run / "manifest.json") | {"format_version": 99})
    with pytest.raises(InputError, match="upgrade sos-ray"):
        sos_ray.status(run)


def test_a_flipped_bit_names_its_shard_and_label_would_redo_its_images(run, tmp_path):
    (file,) = (run / "labels").iterdir()
    clean = file.read_bytes()
    for bit in np.random.default_rng(0).integers(8 * len(clean), size=300):
        data = bytearray(clean)
        data[bit // 8] ^= 1 << bit % 8
        file.write_bytes(data)
        with pytest.raises(InputError, match=f"{file.name} is damaged"):
            sos_ray.merge(run, tmp_path / "out.json")
    store = Run(run)
    writer = Writer(store, store.manifest, store.listing(), 0)
    assert [entry.name for entry in unfinished(writer, Location.of(tmp_path / "pool"))] == ["a.png"]
    assert (run / "damaged" / file.name).read_bytes() == data and not file.exists()


def test_other_files_among_the_shards_are_left_alone(run):
    foreign = [run / "labels" / name for name in ("2024-backup.parquet", "notes.partial")]
    for file in foreign:
        file.write_text("mine")
        os.utime(file, (1, 1))
    assert len(Run(run).shards.compact()) == 1
    assert [file.read_text() for file in foreign] == ["mine"] * 2


def test_another_folder_with_equal_names_sizes_and_times_is_another_pool(tmp_path):
    pools = [tmp_path / name for name in ("first", "second", "copy")]
    for seed, folder in zip((0, 1, 0), pools, strict=True):
        folder.mkdir()
        picture(seed).save(folder / "a.bmp")
        os.utime(folder / "a.bmp", (1, 1))
    store = Run(make_run(tmp_path / "run", pools[0], {}))

    def to_label(folder):
        listing = Listing(str(folder), None, pool.list_pool(Location.of(folder)))
        return len(unfinished(Writer(store, store.manifest, listing, 0), Location.of(folder)))

    assert [to_label(folder) for folder in pools] == [0, 1, 0]


def test_any_rows_of_a_long_shard_are_read_each_once(tmp_path):
    stored = shards.Shards(Location.of(tmp_path))
    fields = {"image_id": 1, "stamp": "", "listed_at": 1, "error": "none"}
    stored.append([fields | {"file_name": str(n)} for n in range(650)])
    heads = stored.heads()
    for wanted in (range(650), [649, 0, 199, 200], range(0, 650, 7)):
        rows = stored.rows({str(n): heads[str(n)] for n in wanted})
        assert sorted(int(row["file_name"]) for row in rows) == sorted(wanted)
