"""The folder of verdicts: the newest counts, undo is exact, and nothing depends on one program."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_ray.errors import InputError
from sos_ray.storage import Location
from sos_ray.store.verdicts import Action, Sheet, Verdict, Verdicts, decided

LABELED = {name: SimpleNamespace(sha256=name * 2, width=4, height=3) for name in "ab"}


def sheet(image, mask, ruling, name=None):
    return Sheet(image, image * 2, (4, 3), (Verdict(mask, ruling, "", name),))


def state(decisions):
    sheets = decisions.sheets.items()
    return {(k, v.mask): (v.ruling, v.class_name) for k, each in sheets for v in each.verdicts}


NAMES = st.sampled_from(["fig", "date", "nut"])
RULINGS = st.sampled_from(["right", "wrong", "stray", "spared"])
SAID = st.tuples(st.sampled_from("ab"), st.integers(0, 2), RULINGS, NAMES)


@given(st.lists(st.tuples(SAID | st.tuples(NAMES, NAMES), st.booleans()), max_size=25))
def test_the_state_is_that_of_the_actions_which_were_not_undone(steps):
    actions, expected = {}, {}
    for number, (step, is_undone) in enumerate(steps):
        is_rename = len(step) == 2
        actions[f"{number}"] = Action(1, renames=step) if is_rename else Action(1, (sheet(*step),))
        if is_undone:
            actions[f"undo {number}"] = Action(1, undoes=f"{number}")
        elif is_rename:
            expected = {k: (r, step[1] if n == step[0] else n) for k, (r, n) in expected.items()}
        elif step[2] != "spared" or step[:2] not in expected:
            expected[step[:2]] = step[2:]
    decisions = decided(actions, LABELED)
    assert state(decisions) == expected
    standing = {name for ruling, name in expected.values() if ruling in ("right", "spared")}
    assert sorted(decisions.class_names()) == sorted(standing)


def test_two_programs_share_the_folder_even_when_the_clock_goes_back(tmp_path, monkeypatch):
    first, second = (Verdicts(Location.of(tmp_path)) for _ in range(2))
    first.add([sheet("a", 1, "right", "fig"), sheet("b", 2, "wrong")])
    second.actions()
    monkeypatch.setattr("time.time_ns", lambda: 5)
    second.add([sheet("a", 1, "wrong")])
    (tmp_path / ".DS_Store").write_text("?")
    both = {("a", 1): ("wrong", None), ("b", 2): ("wrong", None)}
    assert state(decided(first.actions(), LABELED)) == both


def test_verdicts_follow_a_moved_image_and_wait_for_a_changed_one():
    actions = {"1": Action(1, (sheet("a", 1, "wrong"), sheet("b", 2, "wrong")))}
    now = {"moved": LABELED["a"], "b": SimpleNamespace(sha256="other", width=4, height=3)}
    decisions = decided(actions, now)
    assert [*state(decisions)] == [("moved", 1)] and decisions.unplaced == 1
    assert len(state(decided(actions, LABELED))) == 2


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "valid JSON"), ('{"format_version":2}', "upgrade")]
)
def test_an_unreadable_action_is_never_passed_over(text, cause, tmp_path):
    name = Verdicts(Location.of(tmp_path)).add([sheet("a", 1, "wrong")])
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        Verdicts(Location.of(tmp_path)).actions()


@pytest.mark.slow
def test_on_s3(s3):
    folder = Location.of("s3://bucket/run/verdicts")
    Verdicts(folder).add([sheet("a", 1, "right", "fig")])
    assert decided(Verdicts(folder).actions(), LABELED).class_names() == ["fig"]
