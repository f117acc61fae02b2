import pytest

from sos_ray.config import PRIOR_DEFAULTS, LabelSettings, Section, Settings
from sos_ray.errors import InputError
from sos_ray.formats import settings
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
    assert LabelSettings.of({"preset": "authors", "prior": "cam"}).prior_floor == 0.7
    assert LabelSettings.of({"preset": "paper", "prior": "cam"}).prior_floor == 0
    assert LabelSettings.of({"preset": "paper", "prior_floor": 0.3}).prior_floor == 0.3


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.yaml")), ids=lambda file: file.name)
def test_shipped_configs_are_valid(file):
    from sos_ray.formats.storage import Location
    from sos_ray.pipeline.study import arm_settings

    loaded = settings.load(file)
    assert loaded.out
    if file.name.startswith("table"):
        assert len(arm_settings(file, [], loaded, Location.of(loaded.out))) > 1


def test_the_manual_lists_every_setting_and_prior():
    manual = (ROOT / "docs/settings.md").read_text()
    sections = [
        f.annotation for f in Settings.model_fields.values() if isinstance(f.default, Section)
    ]
    names = {name for section in sections for name in section.model_fields}
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert [
        p for p in PRIOR_DEFAULTS if f"`{p}`" not in (ROOT / "docs/priors.md").read_text()
    ] == []
