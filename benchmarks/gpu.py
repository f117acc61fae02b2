"""The GPU path against stock SAM, with random weights and without Ray. It runs on a CPU too."""

import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import typer
from PIL import Image
from segment_anything import SamPredictor, sam_model_registry

from benchmarks import peers
from benchmarks.common import table
from sos_ray import hardware
from sos_ray.config import LabelSettings
from sos_ray.labeling.priors import dino
from sos_ray.labeling.priors.kinds import sampled
from sos_ray.labeling.segmenters.prompted import Arm, Prompted
from sos_ray.labeling.segmenters.sam.resident import ResidentSam

_PROMPTS = 13  # what DINO's real weights leave of the 50, on COCO


def rate(label: Callable[[], Any], images: int, repeats: int) -> float:
    """Images a second. Masks end on the host, so the device has finished when `label` returns."""
    label()
    started = time.perf_counter()
    for _ in range(repeats):
        label()
    return images * repeats / (time.perf_counter() - started)


def main(sam: str = "vit_h", batch: int = 8, repeats: int = 5, compiled: bool = True) -> None:
    """Random weights give noisy masks, which cost more to encode than real ones, for every row."""
    device = hardware.choose_device("auto")
    torch.manual_seed(0)
    model, attention = sam_model_registry[sam]().eval().requires_grad_(False), dino.build()
    for name, parameter in model.named_parameters():
        if "rel_pos" in name:
            parameter.normal_(0, 0.1)
    model.mask_decoder.iou_prediction_head.layers[-1].bias.add_(1)  # every mask passes the floor
    noise = np.random.default_rng(0).integers(0, 256, (batch, 30, 40, 3), np.uint8)
    pictures = [Image.fromarray(each).resize((640, 480)) for each in noise]

    predictor = SamPredictor(copy.deepcopy(model).to(device))
    baseline = peers.Baseline(
        partial(peers.stock_masks, predictor), copy.deepcopy(attention).to(device)
    )
    baseline.settings = peers.AUTHORS.model_copy(update={"prompts": _PROMPTS})
    rows = {"baseline": {"images/s": rate(lambda: baseline(pictures[0]), 1, repeats)}}
    reference = predictor.features[0]
    if compiled:
        encoder = torch.compile(predictor.model.image_encoder.bfloat16())
        forward = lambda pixels: encoder(pixels.bfloat16()).float()  # noqa: E731
        predictor.model.__dict__["image_encoder"] = forward
        forward.img_size = 1024
        rows["stock, bf16, compiled"] = {
            "images/s": rate(lambda: baseline(pictures[0]), 1, repeats)
        }

    hardware.for_inference(attention, device)
    for precision in ("fp32", "bf16"):
        settings = LabelSettings(preset="authors", precision=precision, prompts=_PROMPTS)
        resident = ResidentSam(copy.deepcopy(model), "random", settings, device)
        prior = sampled(partial(dino.attention, attention, settings.dino_size), settings)
        ours = Prompted(resident, [Arm(settings, prior, None)])
        prepared = [ours.prepare(picture) for picture in pictures]
        error = (resident.embed([prepared[0].small])[0] - reference).norm() / reference.norm()
        speed = rate(partial(ours.label, prepared), batch, repeats)
        rows[f"sos-ray, {precision}"] = {"images/s": speed, "embedding error": float(error)}
    for row in rows.values():
        row["speed-up"] = row["images/s"] / rows["baseline"]["images/s"]
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU")
    table(rows)


if __name__ == "__main__":
    typer.run(main)
