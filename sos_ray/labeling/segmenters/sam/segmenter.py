"""SAM, resident: images to embeddings, and embeddings and points to candidate masks."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from segment_anything.modeling import ImageEncoderViT, Sam
from torch import Tensor

from sos_ray import masks
from sos_ray.config import LabelSettings
from sos_ray.formats import images
from sos_ray.labeling.embeddings import EmbeddingStore
from sos_ray.labeling.enlarge import enlarge, resampling
from sos_ray.labeling.segmenters.sam import precision
from sos_ray.labeling.segmenters.sam.decoder import Decoder
from sos_ray.labeling.segmenters.sam.encoder import encode
from sos_ray.labeling.segmenters.sam.grid import GRID, PATCH, SIDE


@dataclass(frozen=True)
class Candidates:
    """One image's confident masks, not yet enlarged."""

    scores: np.ndarray  # (n,) predicted IoU
    slots: np.ndarray  # (n,) 3 x the prompt's index, plus which of its three masks
    logits: list[Tensor]  # each (h, w), at a quarter of the input's resolution
    coarse: list[masks.Rle]  # the same, thresholded
    to_rows: Tensor
    to_columns: Tensor

    def enlarged(self, index: int) -> masks.Rle:
        return enlarge(self.logits[index], self.to_rows, self.to_columns)


class SamSegmenter:
    side = SIDE

    def __init__(
        self, sam: Sam, digest: str, settings: LabelSettings, device: torch.device
    ) -> None:
        self.sam, self.digest, self.settings = sam.to(device), digest, settings
        self.device = device
        self.precision = precision.choose(settings.precision, device, digest)
        self.decoder = Decoder(self.sam)
        # On a CPU, a few prompts at a time stay in the cache.
        self.prompts_at_once = 32 if device.type == "cuda" else 2
        self.store = None
        if settings.embeddings:
            folder, bound = Path(settings.embeddings), int(settings.embeddings_gb * 1e9)
            self.store = EmbeddingStore(folder.expanduser(), bound, f"{digest} {self.precision}")

    @cached_property
    def encoder(self) -> ImageEncoderViT:
        """Converted at its first use: a run on stored embeddings never needs it."""
        precision.convert(self.sam, self.precision, self.digest)
        return self.sam.image_encoder

    @torch.inference_mode()
    def embed(self, pictures: list[np.ndarray]) -> list[Tensor]:
        """(256, 64, 64) for each picture: (h, w, 3) uint8 RGB, with a long side of 1024."""
        found = {}
        for index, picture in enumerate(pictures):
            if self.store and (stored := self.store.get(picture)) is not None:
                found[index] = torch.from_numpy(stored).to(self.device)
        missing = [index for index in range(len(pictures)) if index not in found]
        for index, embedding in zip(
            missing, self._encode([pictures[i] for i in missing]), strict=True
        ):
            found[index] = embedding
            if self.store:
                self.store.put(pictures[index], embedding.cpu().numpy())
        return [found[index] for index in range(len(pictures))]

    def _encode(self, pictures: list[np.ndarray]) -> list[Tensor]:
        inputs = [
            self.sam.preprocess(torch.from_numpy(picture).to(self.device).permute(2, 0, 1))
            for picture in pictures
        ]
        if self.precision != "int8":
            return list(encode(self.encoder, torch.stack(inputs))) if inputs else []
        return [
            encode(self.encoder, pixels[None], (picture.shape[0], picture.shape[1]))[0]
            for pixels, picture in zip(inputs, pictures, strict=True)
        ]

    @torch.inference_mode()
    def candidates(
        self, embedding: Tensor, points: np.ndarray, size: images.Size, dropped: Counter[str]
    ) -> Candidates:
        """The masks that pass the floors, for `Prompts.points` on an image of `size`."""
        width, height = images.fitted(size, SIDE)
        # Enlarging reads one coarse pixel past the picture's edge.
        rows, columns = (min(GRID, (extent + 1) // PATCH + 1) for extent in (height, width))
        # SAM takes a pixel by its corner, and adds the half itself.
        places = (points.astype(np.float64) * size - 0.5) * (width, height) / size
        prompts = torch.from_numpy(places).float().to(self.device)
        scores, slots, logits, coarse = [], [], [], []
        for first in range(0, len(prompts), self.prompts_at_once):
            tokens, image = self.decoder.mix(
                embedding, prompts[first : first + self.prompts_at_once]
            )
            score = self.decoder.scores(tokens)
            keep = score >= self.settings.min_score
            dropped["low_score"] += int((~keep).sum())
            if not (useful := keep.any(1)).any():
                continue
            logit = self.decoder.logits(tokens[useful], image[useful], rows, columns)[keep[useful]]
            picture = logit[:, : -(-height // 4), : -(-width // 4)]
            stable = _stability(picture) >= self.settings.min_stability
            dropped["unstable"] += int((~stable).sum())
            scores += score[keep][stable].tolist()
            slots += (keep.flatten().nonzero()[:, 0][stable] + 3 * first).tolist()
            logits += list(logit[stable])
            coarse += map(masks.encode, (picture[stable] > 0).cpu().numpy())
        to_rows = resampling((4 * GRID, SIDE), (height, size[1]), device=self.device)
        to_columns = resampling((4 * GRID, SIDE), (width, size[0]), device=self.device)
        return Candidates(
            np.array(scores), np.array(slots, int), logits, coarse,
            to_rows[:, : 4 * rows].contiguous(), to_columns[:, : 4 * columns].contiguous(),
        )  # fmt: skip


def _stability(logits: Tensor) -> Tensor:
    """The IoU of each mask with itself, between a strict and a lax threshold."""
    return (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp_min(1)
