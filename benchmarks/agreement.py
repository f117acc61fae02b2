"""Mean IoU with stock float32 SAM, for the same points, of the masks that it scores 0.9 or more."""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.common import table
from benchmarks.peers import Segmented, stock_masks, stock_predictor
from sos_ray import Labeler, masks
from sos_ray.formats.images import from_source


def agreement(
    labeler: Labeler, image: Image.Image, points: np.ndarray, stock: Segmented
) -> list[float]:
    sam = labeler.segmenter.sam
    scene, found = sam.scene([labeler.segmenter.prepare(image)]), sam.no_candidates(image.size)
    every = labeler.settings.selection.model_copy(update={"min_score": -np.inf})
    sam.segment(scene, every, [found], [points])
    return [
        masks.iou([ours], [rle])[0, 0]
        for ours, rle, score in zip(found.enlarged(found.logits).rles(), *stock, strict=True)
        if score >= 0.9
    ]


def main(
    folders: list[Path], sam: str = "vit-h", images: int = 3, precisions: str = "fp32,int8,bf16"
) -> None:
    """Takes the last IMAGES of each folder, with the prompts of the `paper` preset."""
    pictures = {f: [from_source(file) for file in sorted(f.iterdir())[-images:]] for f in folders}
    predictor, stock, rows = stock_predictor(sam), {}, {}
    for precision in precisions.split(","):
        labeler = Labeler.load(preset="paper", sam=sam, precision=precision, appearance=False)
        rows[precision] = {}
        for folder, some in pictures.items():
            overlaps = []
            for index, image in enumerate(some):
                if (folder, index) not in stock:
                    prepared = labeler.segmenter.prepare(image)
                    points = labeler.segmenter.variants[0].prompts(prepared)[0].points
                    stock[folder, index] = points, stock_masks(predictor, image, points)
                overlaps += agreement(labeler, image, *stock[folder, index])
            rows[precision][folder.parent.name] = f"{np.mean(overlaps):.4f} ({len(overlaps)} masks)"
    table(rows)


if __name__ == "__main__":
    typer.run(main)
