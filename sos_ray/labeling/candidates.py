"""One image's confident masks, not yet enlarged."""

from dataclasses import dataclass, field

from torch import Tensor

from sos_ray import masks
from sos_ray.enlarge import enlarge


@dataclass
class Candidates:
    to_rows: Tensor  # see `enlarge`
    to_columns: Tensor
    shape: tuple[int, int]  # the picture's height and width within the logits
    scores: list[float] = field(default_factory=list)  # predicted IoU
    stability: list[float] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # 3 x the prompt, plus which of its masks
    logits: list[Tensor] = field(default_factory=list)  # at a quarter of SAM's input size
    coarse: list[masks.Rle] = field(default_factory=list)  # the same, thresholded, of `shape`

    def enlarged(self, index: int) -> masks.Rle:
        return enlarge(self.logits[index].float(), self.to_rows, self.to_columns)

    def extend(self, later: "Candidates", first_prompt: int) -> None:
        self.scores += later.scores
        self.stability += later.stability
        self.slots += [slot + 3 * first_prompt for slot in later.slots]
        self.logits += later.logits
        self.coarse += later.coarse
