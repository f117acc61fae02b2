"""What the plots share."""

import io

import numpy as np
from matplotlib.figure import Figure

COLOUR = "#2b6cb0"


def svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def is_plot(data: bytes) -> bool:
    """Whether it is laid out as `svg` leaves it."""
    return data.startswith(b"<?xml") and b'id="figure_1"' in data and data.endswith(b"</svg>\n")


def histograms(scores: list[float], sizes: list[float], counts: list[int]) -> bytes:
    """`sizes` are percentages of the image."""
    figure = Figure((11, 2.3), layout="constrained")
    score, size, count = figure.subplots(1, 3)
    score.hist(scores, 20, color=COLOUR)
    score.set(xlabel="Score", ylabel="Masks")
    size.hist(np.clip(sizes, 1e-3, 100), np.logspace(-3, 2, 21), color=COLOUR)
    size.set(xlabel="Size, % of the image", xscale="log")
    most = max(counts, default=0)
    count.hist(counts, np.arange(-0.5, most + 1 + most // 30, 1 + most // 30), color=COLOUR)
    count.set(xlabel="Masks in an image", ylabel="Images")
    for axes in (score, size, count):
        axes.yaxis.get_major_locator().set_params(integer=True)
    count.xaxis.get_major_locator().set_params(integer=True)
    return svg(figure)
