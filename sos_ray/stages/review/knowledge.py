"""What the verdicts come to at one moment: the model, its figures, and what to ask next."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sos_ray.config import MergeSettings
from sos_ray.curation import asking, obeying
from sos_ray.curation.learning import NothingToLearnError
from sos_ray.formats.classes import annotated_names
from sos_ray.stages.pairing import Pairing, taught
from sos_ray.store.shelf import Shelf

_QUESTIONS = 12
_ENOUGH_FOR_A_FIGURE = 10  # verdicts


def settled(pairing: Pairing, sample: asking.Sample) -> tuple[np.ndarray, np.ndarray]:
    """(masks,) bool each: a person has seen it, and it is still open to a verdict."""
    known, objects, closed = {}, {}, set()
    for found in sample.tables:
        own = [a.rle(found.size) for a in pairing.originals_of(found.image) if not a.crowd]
        known[found.image], objects[found.image] = list(own), own
        if sheet := pairing.decisions.sheets.get(found.image):
            known[found.image] += sheet.rles(sheet.verdicts)
            objects[found.image] += sheet.rles(obeying.standing(sheet))
            closed |= {found.image} if sheet.finished else set()
    seen, within = sample.settled(known, objects)
    is_closed = np.repeat([each.image in closed for each in sample.tables], np.diff(sample.starts))
    return seen, ~(seen | within | is_closed)


@dataclass(frozen=True)
class Knowledge:
    pairing: Pairing
    figures: dict[str, Any]
    questions: list[tuple[asking.Place, str | None]]  # with the class that each seems to have

    @staticmethod
    def of(
        pairing: Pairing,
        shelf: Shelf,
        sample: asking.Sample,
        settings: MergeSettings,
        skipped: set[tuple[str, int]],
    ) -> "Knowledge":
        """`pairing` has not learned from its verdicts. `skipped` are images and mask ids."""
        try:
            pairing = taught(pairing, shelf, settings)
        except NothingToLearnError:  # no class has an example yet
            pairing = taught(pairing, shelf, settings.model_copy(update={"find": "objects"}))
        guessed: Any = np.full(len(sample.points), None)
        if pairing.classes:
            pairing.classes.advice = None
            namer = pairing.classes.learned.namer
            guesses = [*map(namer.guess, sample.tables)]
            classes = np.concatenate([each.classes for each in guesses])
            chances = np.concatenate([each.confidences for each in guesses])
            cut_offs, guessed = namer.cut_offs[classes], np.array(namer.names, object)[classes]
        else:
            chances = np.concatenate([*map(pairing.ranking.objectness, sample.tables)])
            cut_offs = np.full(len(chances), pairing.rules.min_objectness)
        seen, is_open = settled(pairing, sample)
        is_open &= ~np.isin(np.concatenate([t.ids for t in sample.tables]), [n for _, n in skipped])
        asked = asking.questions(sample, chances, cut_offs, is_open, seen, _QUESTIONS)
        questions = [(sample.place(index), guessed[index]) for index in asked]
        return Knowledge(pairing, _figures(pairing, shelf), questions)


def _figures(pairing: Pairing, shelf: Shelf) -> dict[str, Any]:
    """The masks that `merge` would write, counted in the sample, and how good they should be."""
    quick = replace(pairing, rules=replace(pairing.rules, clean=False))
    counts, scores = Counter[str | None](), []
    for kept in (quick.select(each, Counter()) for each in shelf.sample):
        counts.update(kept.names)
        scores += kept.scores.tolist()
    scale, sheets = len(pairing.labeled) / len(shelf.sample), pairing.decisions.sheets.values()
    verdicts = [each for sheet in sheets for each in sheet.verdicts if each.ruling != "spared"]
    confirmed = Counter(each.class_name for each in verdicts if each.stands)
    expected: dict[str, Any] = {}
    if pairing.classes:
        learned = pairing.classes.learned
        expected = {"precision": learned.overall.precision, "recall": learned.overall.recall}
        expected["tested"] = learned.is_tested
    elif (correction := pairing.ranking.correction) and scores and pairing.ranking.ranker:
        expected = {"precision": 100 * float(correction.chances(np.array(scores)).mean())}
    is_enough = len(verdicts) >= _ENOUGH_FOR_A_FIGURE or expected.get("tested")
    return {
        "find": pairing.find,
        "classes": [
            {"name": name, "confirmed": confirmed[name], "found": round(scale * counts[name])}
            for name in [*class_names(pairing), None]
            if name or counts[name] or confirmed[name]
        ],
        "wrong": sum(not each.stands for each in verdicts),
        "finished": sum(bool(each.finished) for each in sheets),
        "estimated": scale > 1,
        "expected": expected if is_enough else {},
    }


def class_names(pairing: Pairing) -> list[str]:
    """Those of the annotations, and then those of the verdicts."""
    own = annotated_names(pairing.originals)
    return list(dict.fromkeys([*own, *pairing.decisions.class_names()]))
