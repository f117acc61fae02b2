"""A run is known by what really decided its masks."""

import pytest

import sos_ray
from sos_ray import config
from sos_ray.config import LabelSettings, TrainSettings
from sos_ray.config.label import PriorSettings
from sos_ray.errors import InputError
from sos_ray.executor import session
from sos_ray.stages.label import label_together
from sos_ray.stages.recipe import Recipe
from tests.support.tools import box, load, make_pool, make_run, save

AUTHORS = {"preset": "authors", "appearance": False}


class LaterPrior(PriorSettings):
    sharpness: float = 1.0


class LaterSettings(LabelSettings):
    zoom: str = "off"
    prior: LaterPrior = LaterPrior()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "connected", None)  # nothing may be labeled
    return make_run(
        tmp_path / "run", make_pool(tmp_path / "pool", 1), {"000.png": [box(1, 1, 9, 9)]}
    )


def test_a_new_setting_leaves_old_runs_alone(run, released, monkeypatch):
    monkeypatch.setattr(config, "LabelSettings", LaterSettings)

    def resume(folder, pool, **values):
        recipe = Recipe.of(LaterSettings.of(AUTHORS | values))
        assert recipe.manifest.values["prior.sharpness"]
        return label_together({folder: recipe}, pool)[0]

    assert resume(run, run.parent / "pool")["processed"] == 0
    assert resume("authors", "photos", sam="vit-b", precision="fp32")["processed"] == 0
    for values, change in (
        ({"zoom": "on"}, "zoom was off"),
        ({"prior": {"sharpness": 2}}, "was 1"),
    ):
        with pytest.raises(InputError, match=change):
            resume(run, run.parent / "pool", **values)


def test_a_run_from_before_tiles_and_the_adaptive_search_goes_on_without(released, monkeypatch):
    run, used = "experiment/labels/eee91074d4ff5ff063cd", []
    monkeypatch.setattr(
        "sos_ray.stages.label.add_vectors", lambda _, r, __: used.append(r.settings)
    )
    sos_ray.label("photos", run, preset="fast", precision="fp32")
    assert (used[0].tile, used[0].ranking.adaptive_search) == ("off", False)
    with pytest.raises(InputError, match="tile was off, and is now 512"):
        sos_ray.label("photos", run, preset="fast", precision="fp32", tile=512)


def test_a_new_setting_leaves_old_models_alone():
    class Later(TrainSettings):
        zoom: bool = False

    assert Later().identity() == TrainSettings().identity() != Later(zoom=True).identity()


@pytest.mark.parametrize(
    "unused",
    [
        {"grid_side": 8},
        {"later_prompts": 3},
        {"refine": False},
        {"cam": "x/y"},
        {"prior_known": "voc"},
    ],
)
def test_a_component_that_is_not_in_use_has_no_say(unused, run):
    assert sos_ray.label(run.parent / "pool", run, **AUTHORS, **unused)["processed"] == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"prompts": 9}, "prompts was 50, and is now 9"),
        ({"sam": "vit-b"}, "sam was vit-h, and is now vit-b"),
        ({"dino_size": 320}, "dino_size was 640"),
        ({"ranking": True}, "ranking was False"),
    ],
)
def test_one_that_is_in_use_has(values, message, run):
    with pytest.raises(InputError, match=message):
        sos_ray.label(run.parent / "pool", run, **AUTHORS, **values)


def test_a_run_with_a_later_versions_setting_is_read_but_not_added_to(run):
    manifest = load(run / "manifest.json")
    manifest["settings"]["zoom"] = "auto"
    save(run / "manifest.json", manifest)
    assert sos_ray.merge(run, run.parent / "a.json")["pseudo"] == 1
    with pytest.raises(InputError, match="zoom is a setting of a later version"):
        sos_ray.label(run.parent / "pool", run, **AUTHORS)
