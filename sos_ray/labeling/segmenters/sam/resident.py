"""SAM, resident: images to embeddings, and embeddings and points to candidate masks."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from segment_anything.modeling import Sam
from torch import Tensor

from sos_ray import hardware, masks
from sos_ray.config import LabelSettings
from sos_ray.enlarge import resampling
from sos_ray.formats import images
from sos_ray.labeling.candidates import Candidates
from sos_ray.labeling.embeddings import EmbeddingStore
from sos_ray.labeling.segmenters.sam import precision
from sos_ray.labeling.segmenters.sam.decoder import Decoder
from sos_ray.labeling.segmenters.sam.encoder import encode
from sos_ray.labeling.segmenters.sam.grid import GRID, PATCH, SIDE
from sos_ray.labeling.segmenters.sam.hiera import HieraEncoder


class ResidentSam:
    def __init__(
        self, sam: Sam, digest: str, settings: LabelSettings, device: torch.device
    ) -> None:
        self.sam, self.digest, self.device = sam.to(device), digest, device
        self.is_sam2 = isinstance(sam.image_encoder, HieraEncoder)
        self.precision = precision.choose(settings.precision, device, digest, self.is_sam2)
        half = self.precision == "bf16"
        self.decoder = Decoder(sam, torch.bfloat16 if half else torch.float32)
        # On a CPU, a few prompts at a time stay in the cache.
        self.prompts_at_once = 64 if device.type == "cuda" else 4
        self.store = None
        if settings.embeddings:
            folder, bound = Path(settings.embeddings), int(settings.embeddings_gb * 1e9)
            self.store = EmbeddingStore(folder.expanduser(), bound, f"{digest} {self.precision}")

    @cached_property
    def encoder(self) -> Any:
        """Converted at its first use: a run on stored embeddings never needs it."""
        hardware.for_inference(self.sam.image_encoder, self.device)
        precision.convert(self.sam, self.precision, self.digest)
        return self.sam.image_encoder

    def input_size(self, size: images.Size) -> images.Size:
        """SAM pads the picture to a square, and SAM 2 stretches it."""
        return (SIDE, SIDE) if self.is_sam2 else images.fitted(size, SIDE)

    @torch.inference_mode()
    def embed(self, batch: list[Image.Image]) -> list[Tensor]:
        """(channels, 64, 64) for each image, whose long side is 1024."""
        bilinear = Image.Resampling.BILINEAR
        pictures = [np.array(each.resize(self.input_size(each.size), bilinear)) for each in batch]
        found = {}
        for index, picture in enumerate(pictures):
            if self.store and (stored := self.store.get(picture)) is not None:
                found[index] = torch.from_numpy(stored).to(self.device)
        if missing := [index for index in range(len(pictures)) if index not in found]:
            found |= zip(missing, self._encode([pictures[i] for i in missing]), strict=True)
        for index in missing if self.store else ():
            self.store.put(pictures[index], found[index].cpu().numpy())  # type: ignore[union-attr]
        return [found[index] for index in range(len(pictures))]

    def _encode(self, pictures: list[np.ndarray]) -> list[Tensor]:
        inputs = [
            self.sam.preprocess(torch.from_numpy(picture).to(self.device).permute(2, 0, 1))
            for picture in pictures
        ]
        if self.is_sam2:
            with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
                return list(self.encoder(torch.stack(inputs)).float())
        if self.precision != "int8":
            return list(encode(self.encoder, torch.stack(inputs)))
        return [
            encode(self.encoder, pixels[None], (picture.shape[0], picture.shape[1]))[0]
            for pixels, picture in zip(inputs, pictures, strict=True)
        ]

    @torch.inference_mode()
    def candidates(
        self,
        embedding: Tensor,
        size: images.Size,
        settings: LabelSettings,
        dropped: Counter[str],
        points: np.ndarray,
    ) -> Candidates:
        """The masks that pass the floors, for `Prompts.points` on an image of `size`."""
        width, height = self.input_size(size)
        # Enlarging reads one coarse pixel past the picture's edge.
        rows, columns = (min(GRID, (extent + 1) // PATCH + 1) for extent in (height, width))
        to_rows = resampling((4 * GRID, SIDE), (height, size[1]), device=self.device)
        to_columns = resampling((4 * GRID, SIDE), (width, size[0]), device=self.device)
        found = Candidates(
            to_rows[:, : 4 * rows].contiguous(),
            to_columns[:, : 4 * columns].contiguous(),
            (-(-height // 4), -(-width // 4)),
        )
        # SAM takes a pixel by its corner, and adds the half itself.
        places = (points.astype(np.float64) * size - 0.5) * (width, height) / size
        prompts = torch.from_numpy(places).float().to(self.device)
        scene = self.decoder.scene(embedding, rows, columns)
        for first in range(0, len(prompts), self.prompts_at_once):
            tokens, image = self.decoder.mix(scene, prompts[first : first + self.prompts_at_once])
            score = self.decoder.scores(tokens)
            keep = score >= settings.min_score
            dropped["low_score"] += int((~keep).sum())
            if not (useful := keep.any(1)).any():
                continue
            logit = self.decoder.logits(scene, tokens[useful], image[useful])[keep[useful]]
            picture = logit[:, : found.shape[0], : found.shape[1]]
            # The IoU of each mask with itself, between a strict and a lax threshold.
            stability = _count(picture > 1) / _count(picture > -1).clamp_min(1)
            stable = stability >= settings.min_stability
            dropped["unstable"] += int((~stable).sum())
            found.scores += score[keep][stable].tolist()
            found.stability += stability[stable].tolist()
            found.slots += (keep.flatten().nonzero()[:, 0][stable] + 3 * first).tolist()
            found.logits += list(logit[stable])
            found.coarse += map(masks.encode, (picture > 0)[stable].cpu().numpy())
        return found


def _count(inside: Tensor) -> Tensor:
    return inside.sum((1, 2), dtype=torch.int32)
