"""A study's table and plot."""

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sos_ray.report import plots

Rows = dict[str, dict[str, Any]]

_MEASURES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
_DETECTOR = {"detector_ap": "AP", "detector_ar100": "AR@100", "detector_f1": "Detector's F1"}


def table(rows: Rows) -> str:
    """Markdown, with the 95% intervals in brackets."""
    trained = [key for key in _DETECTOR if all(key in row for row in rows.values())]
    heads = ["Arm", "Per image", *_MEASURES.values(), *(_DETECTOR[key] for key in trained)]
    lines = [heads, ["---"] * len(heads)]
    for name, row in rows.items():
        figures = [
            "{:.1f} ({:.1f} to {:.1f})".format(row[key], *row[f"{key}_interval"])
            for key in _MEASURES
        ]
        text = re.sub(r"([|<>\\\[\]*`])", r"\\\1", " ".join(name.split()))
        lines.append(
            [text, f"{row['per_image']:.1f}", *figures, *(f"{row[k]:.1f}" for k in trained)]
        )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def plot(rows: Rows) -> bytes:
    figure = Figure((10, 1 + 0.3 * len(rows)), layout="constrained")
    panels, places = figure.subplots(1, 3, sharey=True), np.arange(len(rows))
    for axes, (key, title) in zip(panels, _MEASURES.items(), strict=True):
        low, high = np.array([row[f"{key}_interval"] for row in rows.values()]).T
        axes.hlines(places, low, high, color=plots.COLOUR)
        axes.plot([row[key] for row in rows.values()], places, "o", color=plots.COLOUR)
        axes.set(xlabel=f"{title}, %", xlim=(0, None))
    panels[0].set_yticks(places, list(rows), parse_math=False)
    panels[0].invert_yaxis()
    return plots.svg(figure)
