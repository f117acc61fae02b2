"""Training masks that hold only the pixels inside each object's box."""

from typing import Any, NamedTuple

import cv2
import mmcv
import numpy as np
import torch
from mmdet.structures.mask import BitmapMasks
from torchvision.ops import roi_align

from sos_ray.errors import InputError

UNKNOWN = -1.0
"""The mask target of an object that has only a box."""


class Patch(NamedTuple):
    left: int
    top: int
    pixels: np.ndarray  # (height, width) uint8


class BoxedMasks(BitmapMasks):
    """Gives the targets of `BitmapMasks`. An operation that is not written here falls back to it.

    A patch is None where the object has a box but no mask.
    """

    def __init__(self, patches: list[Patch | None], height: int, width: int) -> None:
        self.patches, self.height, self.width = patches, height, width

    @property
    def masks(self) -> np.ndarray:
        full = np.zeros((len(self), self.height, self.width), np.uint8)
        for mask, patch in zip(full, self.patches, strict=True):
            if patch is None:
                raise InputError("this detector config cannot train on objects with only a box")
            rows, columns = patch.pixels.shape
            mask[patch.top : patch.top + rows, patch.left : patch.left + columns] = patch.pixels
        return full

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: Any) -> "BoxedMasks":
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return BoxedMasks([self.patches[i] for i in chosen], self.height, self.width)

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        width, height = mmcv.rescale_size((self.width, self.height), scale)
        return self.resize((height, width), interpolation)

    def resize(self, out_shape: tuple[int, int], interpolation: str = "nearest") -> BitmapMasks:
        if interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        height, width = out_shape
        return self._gather(_nearest(self.height, height), _nearest(self.width, width))

    def crop(self, bbox: np.ndarray) -> "BoxedMasks":
        """To x1, y1, x2 and y2 within the image, in whole pixels."""
        left, top, right, bottom = np.clip(bbox, 0, (self.width, self.height) * 2).astype(int)
        return self._gather(
            np.arange(top, max(bottom, top + 1)), np.arange(left, max(right, left + 1))
        )

    def _gather(self, rows: np.ndarray, columns: np.ndarray) -> "BoxedMasks":
        """Each new row and column is a copy of the old one that the rising indices name."""

        def moved(patch: Patch) -> Patch:
            top, bottom = rows.searchsorted([patch.top, patch.top + patch.pixels.shape[0]])
            left, right = columns.searchsorted([patch.left, patch.left + patch.pixels.shape[1]])
            pixels = patch.pixels.take(columns[left:right] - patch.left, 1)
            return Patch(left, top, pixels.take(rows[top:bottom] - patch.top, 0))

        return BoxedMasks(
            [patch and moved(patch) for patch in self.patches], len(rows), len(columns)
        )

    def flip(self, flip_direction: str = "horizontal") -> "BoxedMasks":
        def flipped(patch: Patch) -> Patch:
            left, top, pixels = patch
            if flip_direction != "vertical":
                left, pixels = self.width - left - pixels.shape[1], pixels[:, ::-1]
            if flip_direction != "horizontal":
                top, pixels = self.height - top - pixels.shape[0], pixels[::-1]
            return Patch(left, top, pixels)

        return BoxedMasks([p and flipped(p) for p in self.patches], self.height, self.width)

    def pad(self, out_shape: tuple[int, int], pad_val: int = 0) -> BitmapMasks:
        return super().pad(out_shape, pad_val) if pad_val else BoxedMasks(self.patches, *out_shape)

    def crop_and_resize(
        self,
        bboxes: np.ndarray,
        out_shape: tuple[int, int],
        inds: np.ndarray,
        device: Any = "cpu",
        interpolation: str = "bilinear",
        binarize: bool = True,
    ) -> BitmapMasks:
        """The target of each box, (x1, y1, x2, y2), in the mask that `inds` gives for it."""
        targets = torch.full((len(inds), *out_shape), UNKNOWN, device=device)
        for index in np.unique(inds):
            if (patch := self.patches[index]) is None:
                continue
            # RoIAlign repeats an image's border, so the patch gets one of zeros where it has room.
            rows, columns = patch.pixels.shape
            above, before = min(1, patch.top), min(1, patch.left)
            below = min(1, self.height - patch.top - rows)
            after = min(1, self.width - patch.left - columns)
            pixels = torch.from_numpy(np.pad(patch.pixels, ((above, below), (before, after))))
            chosen = np.flatnonzero(inds == index)
            corner = np.array([patch.left - before, patch.top - above] * 2, np.float32)
            boxes = torch.from_numpy(bboxes[chosen] - corner).to(device)
            image = pixels.to(device).float()[None, None]
            sampled = roi_align(image, [boxes], out_shape, sampling_ratio=0, aligned=True)[:, 0]
            targets[chosen.tolist()] = (sampled >= 0.5).float() if binarize else sampled
        return BitmapMasks(targets.cpu().numpy(), *out_shape)


def _nearest(old: int, new: int) -> np.ndarray:
    """For each new line, the old line that OpenCV's nearest-neighbour resizing takes."""
    lines = np.arange(old, dtype=np.float32)[None]
    return cv2.resize(lines, (new, 1), interpolation=cv2.INTER_NEAREST)[0].astype(int)
