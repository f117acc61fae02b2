"""What the plots share."""

import io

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
