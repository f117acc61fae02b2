"""The table of masks: the one form in which scored masks pass from stage to stage."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sos_ray import masks

Source = Literal["sam", "bottom-up", "detector"]

NONE = -1
"""In a column of indices, the entry of a mask that has no prompt, or no parent."""

APPEARANCE_LENGTH = 384

_PLAIN_COLUMNS = "scores areas boxes prompts class_names features appearance".split()


@dataclass(frozen=True)
class Mask:
    """One row of a `MaskTable`, for those who take masks one by one."""

    id: int
    rle: masks.Rle  # at the image's own size
    score: float  # from 0 to 1
    box: list[float]  # x, y, width and height, in pixels
    prompt: int | None
    parent: int | None
    class_name: str | None
    features: dict[str, float]
    appearance: np.ndarray | None  # (384,) float32, of unit length

    def array(self) -> np.ndarray:
        """(height, width) bool."""
        return masks.decode(self.rle).astype(bool)


@dataclass(frozen=True, slots=True, eq=False)
class MaskTable:
    """One image's masks, in falling score. A column is None where no mask has a value."""

    image: str  # its name in the pool; empty for one in memory
    size: tuple[int, int]  # width and height
    source: Source
    counts: list[str]  # COCO's RLE
    scores: np.ndarray  # (n,) float64
    areas: np.ndarray  # (n,) int64
    boxes: np.ndarray  # (n, 4) float64: x, y, width and height
    prompts: np.ndarray | None = None  # (n,) indices into the image's prompts
    parents: np.ndarray | None = None  # (n,) indices into this table: the whole of a part
    class_names: np.ndarray | None = None  # (n,) of str or None
    feature_names: tuple[str, ...] = ()
    features: np.ndarray | None = None  # (n, features) float32
    appearance: np.ndarray | None = None  # (n, 384) int8: see `directions`
    # These two follow from the other columns until those change. See `ids` and `levels`.
    fixed_ids: np.ndarray | None = None
    fixed_levels: np.ndarray | None = None

    @staticmethod
    def of(
        image: str | None,
        size: tuple[int, int],
        source: Source,
        rles: Sequence[masks.Rle],
        scores: Any,
        **columns: Any,
    ) -> "MaskTable":
        counts = [rle["counts"] for rle in rles]
        shapes = masks.areas(rles), masks.boxes(rles)
        scores = np.asarray(scores, float)
        return MaskTable(image or "", size, source, counts, scores, *shapes, **columns)

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[Mask]:
        ids, directions = self.ids.tolist(), self.directions
        for index in range(len(self)):
            features = () if self.features is None else self.features[index].tolist()
            yield Mask(
                ids[index],
                self.rle(index),
                float(self.scores[index]),
                self.boxes[index].tolist(),
                _entry(self.prompts, index),
                _entry(self.parents, index),
                None if self.class_names is None else self.class_names[index],
                dict(zip(self.feature_names, features, strict=True)),
                None if directions is None else directions[index],
            )

    def rle(self, index: int) -> masks.Rle:
        return {"size": [self.size[1], self.size[0]], "counts": self.counts[index]}

    @property
    def rles(self) -> list[masks.Rle]:
        return [self.rle(index) for index in range(len(self))]

    @property
    def names(self) -> np.ndarray:
        """(n,): `class_names`, also where no mask has one."""
        return np.full(len(self), None) if self.class_names is None else self.class_names

    @property
    def ids(self) -> np.ndarray:
        """(n,) int64 under 2^53, from the image's name and the mask as it was first found.

        So a mask keeps its id whatever is found beside it, and whatever is done to it later.
        """
        if self.fixed_ids is not None:
            return self.fixed_ids
        start = f"{self.image}\n{self.size[1]}\n".encode()
        digests = b"".join(hashlib.sha256(start + c.encode()).digest()[:8] for c in self.counts)
        return (np.frombuffer(digests, ">u8") >> 11).astype(np.int64)

    @property
    def levels(self) -> np.ndarray:
        """(n,): 0 for a whole, 1 for its parts, and so on, even where the whole was not taken."""
        if self.fixed_levels is not None:
            return self.fixed_levels
        levels, above = np.zeros(len(self), int), self.parents
        while above is not None and self.parents is not None and (above != NONE).any():
            levels += above != NONE
            above = np.r_[self.parents, NONE][above]
        return levels

    @property
    def directions(self) -> np.ndarray | None:
        """(n, 384) float32: the appearance vectors at unit length. Look-alikes have a high dot."""
        if self.appearance is None:
            return None
        vectors = self.appearance.astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)

    def feature_columns(self, names: Sequence[str]) -> np.ndarray:
        """(n, names) float32."""
        assert self.features is not None
        if tuple(names) == self.feature_names:
            return self.features
        return self.features.take([self.feature_names.index(name) for name in names], 1)

    def take(self, indices: Any) -> "MaskTable":
        """Some of the masks. A part's parent becomes the nearest of its wholes that is taken."""
        indices = np.asarray(indices, int)

        def rows(column: np.ndarray | None) -> Any:
            return None if column is None else column[indices]

        is_tree = self.parents is not None
        return MaskTable(
            self.image,
            self.size,
            self.source,
            [self.counts[index] for index in indices.tolist()],
            self.scores[indices],
            self.areas[indices],
            self.boxes[indices],
            rows(self.prompts),
            None if self.parents is None else _parents_among(self.parents, indices),
            rows(self.class_names),
            self.feature_names,
            rows(self.features),
            rows(self.appearance),
            rows(self.fixed_ids),
            rows(self.levels) if is_tree else None,
        )

    def followed_by(self, *others: "MaskTable") -> "MaskTable":
        """These masks, and then more of the same image. Only the last table may have parts."""
        tables = [each for each in (self, *others) if len(each)] or [self]
        if len(tables) == 1:
            return tables[0]

        def joined(name: str, blank: Any = None) -> Any:
            columns = [getattr(each, name) for each in tables]
            if all(column is None for column in columns):
                return None
            pairs = zip(columns, tables, strict=True)
            return np.concatenate([np.full(len(t), blank) if c is None else c for c, t in pairs])

        parents, before_last = joined("parents", NONE), sum(map(len, tables[:-1]))
        return replace(
            tables[0],
            counts=[counts for each in tables for counts in each.counts],
            parents=None if parents is None else parents + before_last * (parents != NONE),
            fixed_ids=joined("ids"),
            fixed_levels=joined("levels"),
            **{name: joined(name) for name in _PLAIN_COLUMNS},
        )

    def with_shapes(self, rles: Sequence[masks.Rle]) -> "MaskTable":
        """The same masks, under the same ids, with other pixels."""
        counts, areas, boxes = [rle["counts"] for rle in rles], masks.areas(rles), masks.boxes(rles)
        return replace(self, counts=counts, areas=areas, boxes=boxes, fixed_ids=self.ids)


def _entry(column: np.ndarray | None, index: int) -> int | None:
    return None if column is None or column[index] == NONE else int(column[index])


def _parents_among(parents: np.ndarray, indices: np.ndarray) -> np.ndarray:
    # One more entry at the end of each, which is what the index NONE reads.
    places, parents = np.full(len(parents) + 1, NONE), np.r_[parents, NONE]
    places[indices] = np.arange(len(indices))
    above = parents[indices]
    while (left_out := (above != NONE) & (places[above] == NONE)).any():
        above = np.where(left_out, parents[above], above)
    return places[above]
