import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from pyarrow import parquet

import sos_ray
from sos_ray.errors import InputError
from sos_ray.formats import shards
from sos_ray.formats.run import Run
from sos_ray.formats.storage import Location
from tests.support.tools import SEEDS, box, load, make_pool, make_run, save


@given(SEEDS)
def test_tidying_keeps_each_images_latest_row_in_few_shards(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("shards")
    store, latest = shards.Shards(Location.of(folder)), {}
    for moment in rng.permutation(12).tolist():
        names = [str(name) for name in rng.choice(20, 2, replace=False)]
        store.append([{"file_name": name, "listed_at": moment} for name in names])
        latest |= {name: max(moment, latest.get(name, 0)) for name in names}
        if rng.random() < 0.2:
            store.tidy()
    assert {name: head.listed_at for name, head in store.tidy().items()} == latest
    assert len(parquet.read_table(folder)) == len(latest)
    assert len(list(folder.iterdir())) <= 8


@pytest.fixture
def run(tmp_path):
    found = {"a.png": [box(1, 1, 9, 9)]}
    return make_run(tmp_path / "run", make_pool(tmp_path / "pool", ["a.png"]), found)


def test_rows_without_parents_or_features_open(run, tmp_path):
    (file,) = (run / "labels").iterdir()
    fields = [field for field in shards.MASK if field.name not in ("parent", "features")]
    place = shards.SCHEMA.get_field_index("masks")
    schema = shards.SCHEMA.set(place, pa.field("masks", pa.list_(pa.struct(fields))))
    parquet.write_table(parquet.read_table(file).cast(schema), file)
    assert sos_ray.merge(run, tmp_path / "out.json")["pseudo"] == 1
    for n in range(10):
        Run(run).shards.append([{"file_name": str(n), "listed_at": 1}])
    Run(run).shards.tidy()
    assert sos_ray.merge(run, tmp_path / "out.json")["pseudo"] == 1


def test_a_later_format_is_refused(run):
    save(run / "manifest.json", load(run / "manifest.json") | {"format_version": 99})
    with pytest.raises(InputError, match="upgrade sos-ray"):
        sos_ray.status(run)
