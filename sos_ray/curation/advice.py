"""Which images to annotate next: those unlike the examples, with many masks in doubt."""

import heapq
from collections.abc import Iterable

import numpy as np

from sos_ray.curation.learning import Learned
from sos_ray.curation.naming import Guesses
from sos_ray.table import MaskTable

_SUGGESTED = 5
_SHORTLIST = 200
_WEAK_CLASS_WEIGHT = 3


class Advice:
    """Sees a pool's images one by one, in any order, and keeps a shortlist."""

    def __init__(self, learned: Learned, annotated: Iterable[MaskTable]) -> None:
        weak = [learned.by_class[name].needs_examples for name in learned.namer.names]
        self._weights = np.where(weak, _WEAK_CLASS_WEIGHT, 1)
        self._cut_offs = learned.namer.cut_offs.clip(1e-9)
        self._annotated = np.array([_look(each) for each in annotated if len(each)])
        self._shortlist: list[tuple[float, str, float, np.ndarray]] = []

    def see(self, found: MaskTable, guesses: Guesses) -> None:
        if not len(found):
            return
        ratios = guesses.confidences / self._cut_offs[guesses.classes]
        nearness = np.minimum(ratios, 1 / ratios.clip(1e-9)) ** 2
        doubt = float(np.sqrt(1 + nearness @ self._weights[guesses.classes]))
        look = _look(found)
        entry = doubt * _novelty(look, self._annotated), found.image, doubt, look
        heapq.heappush(self._shortlist, entry)
        if len(self._shortlist) > _SHORTLIST:
            heapq.heappop(self._shortlist)

    def images(self) -> list[str]:
        """The best first. Each counts as annotated for the next, so that they differ."""
        left = {name: (doubt, look) for _, name, doubt, look in sorted(self._shortlist)}
        seen, chosen = self._annotated, list[str]()
        while left and len(chosen) < _SUGGESTED:
            worth = {name: doubt * _novelty(look, seen) for name, (doubt, look) in left.items()}
            chosen.append(max(worth, key=worth.__getitem__))
            seen = np.vstack([seen, left.pop(chosen[-1])[1]])
        return chosen


def _look(found: MaskTable) -> np.ndarray:
    """The direction of the mean appearance of an image's masks."""
    assert found.appearance is not None
    total = found.appearance.sum(0, np.float32)
    return total / max(1.0, float(np.linalg.norm(total)))


def _novelty(look: np.ndarray, seen: np.ndarray) -> float:
    return float(1 - (seen @ look).max())
