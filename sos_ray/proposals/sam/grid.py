"""Which rows or columns of SAM's token grid are computed."""

from dataclasses import dataclass

SIDE = 1024  # of SAM's square input, in pixels
PATCH = 16
GRID = SIDE // PATCH
WINDOW = 14


@dataclass(frozen=True)
class Lines:
    """One axis of the grid."""

    kept: tuple[int, ...]  # the places of the computed lines
    sources: tuple[int, ...]  # for each of the 64 lines, the index in `kept` that stands for it


def lines(pixels: int = SIDE) -> Lines:
    """The lines to compute where the picture fills the first `pixels` of the axis.

    These are the picture's, the first line of padding, and in each window the middle one of the
    remaining lines of padding, which are nearly alike. It stands in for the others.
    """
    kept = list(range(min(GRID, -(-pixels // PATCH) + 1)))
    sources = list(kept)
    while (first := len(sources)) < GRID:
        stop = min(GRID, (first // WINDOW + 1) * WINDOW)
        sources += [len(kept)] * (stop - first)
        kept.append((first + stop - 1) // 2)
    return Lines(tuple(kept), tuple(sources))
