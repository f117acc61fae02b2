"""Masks and pictures in the form that the review page draws."""

from collections import Counter
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import numpy as np

from sos_ray import masks
from sos_ray.curation import choice, obeying
from sos_ray.report import shapes
from sos_ray.stages.review.desk import Desk
from sos_ray.stages.review.knowledge import class_names
from sos_ray.table import MaskTable

View = dict[str, Any]

_PICTURES_A_PAGE = 24
_FAILURES_SHOWN = 1000
_MOST_CANDIDATES = 9
_LEAST_VIEW = 48  # pixels


def overview(desk: Desk) -> View:
    pairing = desk.unjudged
    return {
        "run": desk.run.title.name,
        "out": str(desk.out),
        "classes": class_names(desk.obeying()),
        "labeled": len(pairing.labeled),
        "failed": len(pairing.failures),
        "failures": list(islice(pairing.failures.items(), _FAILURES_SHOWN)),
    }


def _address(image: str, **options: object) -> str:
    return f"image?{urlencode({'name': image} | options)}"


def _close_up(desk: Desk, found: MaskTable, index: int, context: float, side: int) -> View:
    """One mask, with a square around it that is `context` times its length."""
    own = choice.cleaned(found.take([index]), desk.unjudged.rules)
    corner, sides, size = own.boxes[0, :2], own.boxes[0, 2:], np.array(found.size)
    lengths = np.minimum(max(context * sides.max(), context * _LEAST_VIEW / 2), size).round()
    start = (corner + (sides - lengths) / 2).clip(0, size - lengths).round()
    view = [int(each) for each in (*start, *lengths)]
    return {
        "name": found.image,
        "size": found.size,
        "view": view,
        "picture": _address(found.image, view=",".join(map(str, view)), side=side),
        "shapes": shapes.of_table(own, "candidate", fineness=max(lengths) / side),
    }


def groups(desk: Desk, round_number: int) -> list[View]:
    return [
        {
            "share": each.share,
            "members": [_close_up(desk, *desk.sample.place(n), 1.5, 200) for n in each.members],
        }
        for each in desk.groups(round_number)
    ]


def questions(desk: Desk) -> list[View]:
    return [
        _close_up(desk, found, index, 3, 800) | {"guess": guess}
        for (found, index), guess in desk.questions()
    ]


def pictures(desk: Desk, search: str, page: int, state: str) -> View:
    """`state` is `judged`, `finished` or `unfinished`. Any other takes all images."""
    sheets, text = desk.decisions().sheets, search.strip().casefold()
    finished = {name for name, each in sheets.items() if each.finished}
    names = {"judged": sheets, "finished": finished}.get(state, desk.unjudged.labeled)
    left_out = finished if state == "unfinished" else set()
    fitting = sorted(name for name in names if text in name.casefold() and name not in left_out)
    pages = max(1, -(-len(fitting) // _PICTURES_A_PAGE))
    page = min(max(page, 0), pages - 1)
    first = page * _PICTURES_A_PAGE
    shown = desk.shelf.tables(fitting[first : first + _PICTURES_A_PAGE])
    views = [picture(desk, name) for name in shown]
    return {"count": len(fitting), "page": page, "pages": pages, "first": first, "pictures": views}


def picture(desk: Desk, name: str) -> View:
    """What `merge` would write of an image, and its other masks that have a verdict."""
    found, pairing = desk.shelf.table(desk.require_labeled(name)), desk.current()
    kept, sheet = pairing.select(found, Counter()), pairing.decisions.sheets.get(name)
    drawn = shapes.of_table(kept, "pseudo")
    if sheet:
        rulings = {each.mask: each.ruling for each in sheet.verdicts}
        wrong = [each for each in sheet.verdicts if each.ruling == "wrong"]
        ids = set(kept.ids.tolist())
        others = [each for each in obeying.standing(sheet) + wrong if each.mask not in ids]
        drawn += shapes.of_table(obeying.as_table(sheet, others, found.source), "pseudo")
        for shape in drawn:
            kinds = {"right": "confirmed", "wrong": "rejected"}
            shape["kind"] = kinds.get(rulings.get(shape["id"], ""), "pseudo")
    originals = pairing.originals_of(name)
    return {
        "name": name,
        "size": found.size,
        "picture": _address(name, side=1600),
        "thumbnail": _address(name, side=400),
        "shapes": drawn + shapes.of_annotations(pairing.originals, originals, found.size),
        "finished": bool(sheet and sheet.finished),
    }


def candidates(desk: Desk, name: str, x: int, y: int) -> list[View]:
    """The stored masks that cover a pixel, the smallest first."""
    found = desk.shelf.table(desk.require_labeled(name))
    pixel = masks.to_rle(masks.rectangle([x, y, 1, 1]), found.size[1], found.size[0])
    there = np.flatnonzero(masks.iou([pixel], found.rles, [True] * len(found))[0] > 0)
    there = there[np.argsort(-desk.unjudged.ranking.objectness(found)[there])][:_MOST_CANDIDATES]
    there = there[np.argsort(found.areas[there], kind="stable")]
    return shapes.of_table(choice.cleaned(found.take(there), desk.unjudged.rules), "candidate")
