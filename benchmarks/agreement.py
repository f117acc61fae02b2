"""Mean IoU with stock float32 SAM, for the same points, of the masks that it scores 0.9 or more."""

from collections import Counter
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
    (embedding,) = sam.embed([labeler.segmenter.prepare(image).small])
    every = labeler.settings.model_copy(update={"min_score": -np.inf})
    found = sam.candidates(embedding, image.size, every, Counter(), points)
    return [
        masks.iou([found.enlarged(index)], [rle])[0, 0]
        for index, (rle, score) in enumerate(zip(*stock, strict=True))
        if score >= 0.9
    ]


def main(
    folders: list[Path], sam: str = "vit-h", images: int = 3, precisions: str = "fp32,int8,bf16"
) -> None:
    """Takes the last IMAGES of each folder, with the prompts of the `paper` preset."""
    pictures = {f: [from_source(file) for file in sorted(f.iterdir())[-images:]] for f in folders}
    predictor, stock, rows = stock_predictor(sam), {}, {}
    for precision in precisions.split(","):
        labeler = Labeler.load(preset="paper", sam=sam, precision=precision)
        rows[precision] = {}
        for folder, some in pictures.items():
            overlaps = []
            for index, image in enumerate(some):
                if (folder, index) not in stock:
                    prepared = labeler.segmenter.prepare(image)
                    points = labeler.segmenter.arms[0].prompts(prepared)[0].points
                    stock[folder, index] = points, stock_masks(predictor, image, points)
                overlaps += agreement(labeler, image, *stock[folder, index])
            rows[precision][folder.parent.name] = f"{np.mean(overlaps):.4f} ({len(overlaps)} masks)"
    table(rows)


if __name__ == "__main__":
    typer.run(main)
