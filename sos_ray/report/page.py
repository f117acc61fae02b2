"""The report's page. Every text goes through the template's escaping, or is read as JSON."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

MARK = "<!doctype html>\n<!-- sos-ray report -->"
ASSETS = Path(__file__).with_name("assets")

_BARS = 20


class Chart(NamedTuple):
    title: str
    unit: str  # what the bars count
    counts: list[int]
    ticks: list[str]  # evenly spaced, from one end to the other


def charts(scores: list[float], sizes: list[float], counts: list[int]) -> list[Chart]:
    """`sizes` are percentages of the image, and `counts` are by image."""

    def bars(values: Any, edges: np.ndarray) -> list[int]:
        return np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0].tolist()

    step = 1 + max(counts, default=0) // _BARS
    lowest = np.arange(0, max([2, *counts]) + 1, step)
    return [
        Chart("Score", "masks", bars(scores, np.linspace(0, 1, _BARS + 1)), ["0", "0.5", "1"]),
        Chart(
            "Size, as a share of the image",
            "masks",
            bars(sizes, np.logspace(-2, 2, _BARS + 1)),
            ["0.01%", "0.1%", "1%", "10%", "100%"],
        ),
        Chart(
            "Masks in an image",
            "images",
            bars(counts, np.append(lowest, lowest[-1] + step)),
            ["0", str(lowest[-1] + step - 1)],
        ),
    ]


def render(**values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.get_template("report.html").render(**values)
    return (MARK + text).encode(errors="replace")
