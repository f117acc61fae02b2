import pytest

from sos_ray.config import LabelSettings, Settings, keys
from sos_ray.config import files as settings
from sos_ray.config.label import PRIOR_DEFAULTS
from sos_ray.config.section import Section
from sos_ray.errors import InputError
from tests.support.tools import ROOT


def test_yaml_then_changes(tmp_path):
    (file := tmp_path / "a.yaml").write_text("train:\n  lr: 1e-4\n  seed: 1\nlabel:\n", "utf-8-sig")
    loaded = settings.load(file, ["seed=2", "short_side=[96, 128]"], "train")
    assert (loaded.train.lr, loaded.train.seed, loaded.train.short_side) == (1e-4, 2, (96, 128))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("label.promts=3", "label.promts is not a setting: did you mean prompts"),
        ("label.min_score=1.5", "label.min_score"),
        ("label.preset=best", "not one of ranked"),
        ("label.prior=deepgaze", "needs prior_source"),
        ("label.preset=bottom-up", "model"),
        ("train.iterations=0", "train.iterations"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_refusals_name_the_key(change, message):
    with pytest.raises(InputError, match=message):
        settings.load(None, [change])


def test_values_beat_presets_which_beat_a_priors_defaults():
    assert LabelSettings.of({"preset": "authors", "prior": "cam"}).prior.floor == 0.7
    assert LabelSettings.of({"preset": "paper", "prior": "cam"}).prior.floor == 0
    assert LabelSettings.of({"preset": "paper", "prior_floor": 0.3}).prior.floor == 0.3


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.yaml")), ids=lambda file: file.name)
def test_shipped_configs_are_valid(file):
    from sos_ray.stages.study import arm_settings
    from sos_ray.storage import Location

    loaded = settings.load(file)
    assert loaded.out
    if file.name.startswith("table"):
        assert len(arm_settings(file, [], loaded, Location.of(loaded.out))) > 1


def test_the_declared_defaults_are_the_real_ones():
    assert keys.dotted(LabelSettings().recipe()) == LabelSettings.declared()


@pytest.mark.parametrize("short", keys.SHORT_KEYS)
def test_a_short_key_is_its_nested_one(short):
    component, name = (key := keys.SHORT_KEYS[short]).split(".")
    base = {"preset": "bottom-up", "model": "a"} if short == "model" else {}
    usual = LabelSettings().values()[key]
    other = {bool: not usual, int: 33, float: 0.25}.get(type(usual), "cam")
    spellings = [{short: other}, {key: other}, {component: {name: other}}]
    assert {LabelSettings.of(base | each).values()[key] for each in spellings} == {other}


def test_a_later_spelling_overrides_an_earlier_one_and_nothing_else(tmp_path):
    (file := tmp_path / "a.yaml").write_text("label: {prior: {name: cam, floor: 0.3}, prompts: 7}")
    changes = ["prior.prompts=8", "prompts=9", "label.prior=dino", "label.sam.weights=vit-b"]
    label = settings.load(file, changes, "label").label
    assert (label.prior.name, label.prior.floor, label.prior.prompts) == ("dino", 0.3, 9)
    assert label.sam.weights == "vit-b"


def test_the_manual_lists_every_setting_and_prior():
    manual = (ROOT / "docs/settings.md").read_text()
    sections = [
        f.annotation for f in Settings.model_fields.values() if isinstance(f.default, Section)
    ]
    names = {name for each in sections if each is not LabelSettings for name in each.model_fields}
    names |= {*LabelSettings().values(), *keys.SHORT_KEYS}
    assert [name for name in names if f"`{name}`" not in manual] == []
    priors = (ROOT / "docs/priors.md").read_text()
    assert [name for name in PRIOR_DEFAULTS if f"`{name}`" not in priors] == []
