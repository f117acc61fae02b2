"""The report's page. Every text goes through the template's escaping."""

from dataclasses import dataclass, field
from typing import Any

import jinja2

from sos_ray.report import drawing

MARK = "<!doctype html>\n<!-- sos-ray report -->"


@dataclass(frozen=True)
class Shape:
    path: str  # in SVG's syntax
    title: str
    area: float
    score: float = 1.0
    level: int = 0  # 0 for a whole, 1 for its parts, and so on
    class_name: str | None = None


@dataclass
class Card:
    name: str
    size: tuple[int, int]
    pseudo: list[Shape]
    originals: list[Shape]
    prompts: list[list[float]]
    picture: str | None = None  # these two are addresses relative to the page
    prior: str | None = None
    problem: str | None = None  # why there is no picture
    categories: list[str] = field(default_factory=list)


def render(cards: list[Card], **values: Any) -> bytes:
    loader = jinja2.PackageLoader("sos_ray.report", "assets")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    levels = sorted({shape.level for card in cards for shape in card.pseudo})
    order = {name: index for index, name in enumerate(values["classes"])}
    template = environment.get_template("page.html")
    text = template.render(cards=cards, levels=levels, order=order, colour=drawing.colour, **values)
    return (MARK + text).encode(errors="replace")
