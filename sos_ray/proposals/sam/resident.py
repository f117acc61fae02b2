"""SAM, resident: images to embeddings, and embeddings and points to candidate masks."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from segment_anything.modeling import Sam
from torch import Tensor

from sos_ray.compute import hardware
from sos_ray.compute.enlarge import resizing
from sos_ray.compute.tensors import standardised
from sos_ray.config import LabelSettings
from sos_ray.config.label import SelectionSettings
from sos_ray.formats import images
from sos_ray.proposals.candidates import Candidates
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sam import precision
from sos_ray.proposals.sam.decoder import Decoder, Scene
from sos_ray.proposals.sam.embeddings import EmbeddingStore
from sos_ray.proposals.sam.encoder import encode
from sos_ray.proposals.sam.grid import GRID, PATCH, SIDE
from sos_ray.proposals.sam.hiera import HieraEncoder


class ResidentSam:
    def __init__(
        self, sam: Sam, digest: str, settings: LabelSettings, device: torch.device
    ) -> None:
        self.sam, self.digest, self.device = sam.to(device), digest, device
        self.is_sam2 = isinstance(sam.image_encoder, HieraEncoder)
        self.precision = precision.choose(settings.precision, device, digest, self.is_sam2)
        hardware.for_inference(sam.mask_decoder, device)
        self.decoder = Decoder(sam, precision.of_decoder(self.precision, device))
        # For each image. On a CPU, a few prompts at a time stay in the cache.
        self.prompts_at_once = 64 if device.type == "cuda" else 8
        self.store = None
        if settings.sam.embeddings:
            folder, bound = Path(settings.sam.embeddings), int(settings.sam.embeddings_gb * 1e9)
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

    def pixels(self, image: Prepared) -> np.ndarray:
        return image.pixels(self.input_size(image.size))

    @torch.inference_mode()
    def scene(self, batch: list[Prepared]) -> Scene:
        """Encode the images."""
        pictures = [self.pixels(image) for image in batch]
        # Enlarging reads one coarse pixel past the picture's edge.
        extents = np.max([picture.shape[:2] for picture in pictures], 0)
        rows, columns = map(int, ((extents + 1) // PATCH + 1).clip(max=GRID))
        return self.decoder.scene(self.embed(pictures), rows, columns)

    def embed(self, pictures: list[np.ndarray]) -> Tensor:
        """(B, channels, 64, 64), for pictures of `input_size`."""
        if not self.store:
            return self._encode(pictures)
        stored = {index: self.store.get(picture) for index, picture in enumerate(pictures)}
        if missing := [index for index, embedding in stored.items() if embedding is None]:
            made = self._encode([pictures[index] for index in missing]).float().cpu().numpy()
            for index, embedding in zip(missing, made, strict=True):
                self.store.put(pictures[index], embedding)
                stored[index] = embedding
        return hardware.upload(np.array(list(stored.values())), self.device)

    @torch.inference_mode()
    def _encode(self, pictures: list[np.ndarray]) -> Tensor:
        pixels = torch.zeros(len(pictures), 3, SIDE, SIDE, device=self.device)
        for index, picture in enumerate(pictures):
            height, width = picture.shape[:2]
            pixels[index : index + 1, :, :height, :width] = standardised(picture, self.device)
        if self.is_sam2:
            return self.encoder(pixels)
        if self.precision != "int8":
            return encode(self.encoder, pixels)
        each = zip(pixels.split(1), pictures, strict=True)
        return torch.cat([encode(self.encoder, one, picture.shape[:2]) for one, picture in each])

    def no_candidates(self, size: images.Size) -> Candidates:
        """For `segment` to fill, on an image of `size`."""
        width, height = self.input_size(size)
        rows = resizing((4 * GRID, SIDE), (height, size[1]), device=self.device)
        columns = resizing((4 * GRID, SIDE), (width, size[0]), device=self.device)
        return Candidates(rows, columns, (-(-height // 4), -(-width // 4)))

    @torch.inference_mode()
    def segment(
        self,
        scene: Scene,
        floors: SelectionSettings,
        batch: list[Candidates],
        points: list[np.ndarray],
    ) -> None:
        """Add to each image's candidates those for its `Prompts.points` that pass the floors."""
        counts = np.array([len(each) for each in points])
        places = np.zeros((len(batch), counts.max(), 2), np.float32)
        for found, own, padded in zip(batch, points, places, strict=True):
            # SAM takes a pixel by its corner, and adds the half itself.
            size = found.columns.length, found.rows.length
            padded[: len(own)] = (
                (own.astype(np.float64) * size - 0.5) * self.input_size(size) / size
            )
        prompts = hardware.upload(places, self.device)
        for first in range(0, counts.max(), self.prompts_at_once):
            some = prompts[:, first : first + self.prompts_at_once]
            self._segment_some(scene, floors, batch, some, counts - first, first)
        for found, own in zip(batch, points, strict=True):
            found.points = np.concatenate([found.points, own])

    def _segment_some(
        self,
        scene: Scene,
        floors: SelectionSettings,
        batch: list[Candidates],
        prompts: Tensor,
        counts: np.ndarray,
        first: int,
    ) -> None:
        """Of `prompts`, (B, P, 2), each image has `counts`, and the rest is padding."""
        tokens, images = self.decoder.mix(scene, prompts)
        scores = self.decoder.scores(tokens).cpu().numpy()
        real = (np.arange(scores.shape[1]) < counts[:, None])[..., None]
        passing = real & (scores >= floors.min_score)
        for found, low in zip(batch, real & ~passing, strict=True):
            found.dropped["low_score"] += int(low.sum())
        if not (useful := passing.any((0, 2))).any():
            return
        if not useful.all():
            chosen = hardware.upload(np.flatnonzero(useful), self.device)
            tokens, images = tokens[:, chosen], images[:, chosen]
        logits = self.decoder.logits(scene, tokens, images)
        logits = logits[hardware.upload(np.flatnonzero(passing[:, useful]), self.device)]
        by_image = logits.split(passing.sum((1, 2)).tolist())
        for found, own, kept, score in zip(batch, by_image, passing, scores, strict=True):
            slots = np.flatnonzero(kept) + 3 * (len(found.points) + first)
            found.add(own, score[kept], slots, floors.min_stability)
