"""Joining the masks of an image's tiles, so that an object on a seam comes out once and whole.

A mask that reaches its tile's edge inside the image is a piece. Pieces of neighbouring tiles that
agree where the tiles overlap are one object. A piece that no neighbour carries on is dropped: the
object is then whole in another tile, or it is left to the whole picture.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sos_ray import masks
from sos_ray.formats.images import Size
from sos_ray.table import MaskTable
from sos_ray.tiling.grid import Window

_EDGE_MARGIN = 0.006  # of a tile's side: a model's masks often stop just short of the edge
_LEAST_CONTACT = 0.1  # of a mask's length: a stray speck on the edge does not make it a piece
_SAME_OBJECT = 0.6  # IoU, within the overlap

_Piece = tuple[int, int]
"""A tile's number, and an index into its masks."""


@dataclass(frozen=True)
class _Tile:
    window: Window
    found: MaskTable  # in the image's pixels
    cuts: np.ndarray  # (n, 4) bool: whether a mask is cut off at the left, top, right and bottom

    @staticmethod
    def of(window: Window, found: MaskTable, name: str, size: Size) -> "_Tile":
        shapes = [window.put_back(rle, size) for rle in found.rles]
        cuts = _edges_met(found) & np.not_equal(window, (0, 0, *size))
        return _Tile(window, replace(found.with_shapes(shapes), image=name, size=size), cuts)

    @property
    def pieces(self) -> np.ndarray:
        return np.flatnonzero(self.cuts.any(1))


def _edges_met(found: MaskTable) -> np.ndarray:
    """(n, 4) bool, for the left, top, right and bottom."""
    (width, height), margin = found.size, 1 + round(_EDGE_MARGIN * max(found.size))
    strips = [
        Window(0, 0, margin, height),
        Window(0, 0, width, margin),
        Window(width - margin, 0, width, height),
        Window(0, height - margin, width, height),
    ]
    contacts = np.column_stack([_areas_in(strip, found) / margin for strip in strips])
    return contacts >= _LEAST_CONTACT * np.sqrt(found.areas)[:, None]


def joined(
    whole: MaskTable,
    tiles: Sequence[tuple[Window, MaskTable]],
    max_overlap: float,
    dropped: Counter[str],
) -> MaskTable:
    """The masks of the `whole` picture and of its tiles, as one table in falling score."""
    placed = [_Tile.of(window, found, whole.image, whole.size) for window, found in tiles]
    uncut = [tile.found.take(np.flatnonzero(~tile.cuts.any(1))) for tile in placed]
    mended = [_mended(placed, group) for group in _groups(placed)]
    every = replace(whole.followed_by(*uncut, *mended), fixed_ids=None)
    every = every.take(np.argsort(-every.scores, kind="stable"))
    kept = every.take(masks.distinct(every.rles, max_overlap))
    dropped["duplicate"] += len(whole) + sum(len(tile.found) for tile in placed) - len(kept)
    return kept


def _groups(tiles: list[_Tile]) -> list[list[_Piece]]:
    """The pieces of each whole object."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most pools need no tiles

    beyond: dict[_Piece, dict[int, _Piece]] = {  # what carries a piece on, by the edge
        (number, index): {} for number, tile in enumerate(tiles) for index in tile.pieces.tolist()
    }
    for first, second, axis in _neighbours([tile.window for tile in tiles]):
        for ours, theirs in _matches(tiles[first], tiles[second]):
            beyond[first, ours][axis + 2] = second, theirs
            beyond[second, theirs][axis] = first, ours

    def is_open(piece: _Piece) -> bool:
        edges = np.flatnonzero(tiles[piece[0]].cuts[piece[1]]).tolist()
        return any(beyond[piece].get(edge) not in beyond for edge in edges)

    doubtful = list(beyond)
    while doubtful:
        if (piece := doubtful.pop()) in beyond and is_open(piece):
            doubtful += beyond.pop(piece).values()
    objects = DisjointSet(beyond)
    for piece, others in beyond.items():
        for other in beyond.keys() & others.values():
            objects.merge(piece, other)
    return sorted(map(sorted, objects.subsets()))


def _neighbours(windows: list[Window]) -> Iterator[tuple[int, int, int]]:
    """Each two that follow one another, and 0 if that is in a row, or 1 if in a column."""
    lines = defaultdict(list)
    for number, window in enumerate(windows):
        lines[0, window.top].append(number)
        lines[1, window.left].append(number)
    for (axis, _), line in lines.items():
        yield from ((first, second, axis) for first, second in pairwise(line))


def _matches(first: _Tile, second: _Tile) -> Iterator[tuple[int, int]]:
    """The pieces that are each other's best match, as far as both tiles see them."""
    ours, theirs = first.found.take(first.pieces), second.found.take(second.pieces)
    if not len(ours) or not len(theirs):
        return
    shared = masks.intersections(masks.iou(ours.rles, theirs.rles), ours.areas, theirs.areas)
    either = _areas_in(second.window, ours)[:, None] + _areas_in(first.window, theirs) - shared
    overlaps = shared / either.clip(1)
    for row, column in enumerate(overlaps.argmax(1).tolist()):
        if overlaps[row, column] >= _SAME_OBJECT and overlaps[:, column].argmax() == row:
            yield int(first.pieces[row]), int(second.pieces[column])


def _areas_in(window: Window, found: MaskTable) -> np.ndarray:
    return masks.iou(found.rles, [window.mask(found.size)], [True])[:, 0] * found.areas


def _mended(tiles: list[_Tile], group: list[_Piece]) -> MaskTable:
    """One mask of all the pieces. The largest gives it its score and its other columns."""
    pieces = [tiles[number].found.take([index]) for number, index in group]
    largest = max(pieces, key=lambda piece: piece.areas[0])
    return largest.with_shapes([masks.union([piece.rle(0) for piece in pieces])])
