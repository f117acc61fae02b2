"""The training loader and a training step, against MMDetection's stock config on the same file."""

import copy
import pickle
import time
from pathlib import Path

import torch
import typer

import sos_ray.models.mmdet  # noqa: F401  (before mmdet)

# isort: split
from mmdet.registry import DATASETS, MODELS
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate

from benchmarks.common import table
from sos_ray.compute import hardware
from sos_ray.config import TrainSettings
from sos_ray.executor.training.batches import Batches
from sos_ray.formats import coco
from sos_ray.formats.images import from_source
from sos_ray.models.mmdet import configs
from sos_ray.models.mmdet.training import DetectorTrainee
from sos_ray.stages.training_data import TrainingData
from sos_ray.storage import Location


def main(merged: Path, images: Path, samples: int = 150, steps: int = 2) -> None:
    """Both at a short side of 800. Loading includes the pickling that a loader process needs."""
    device, folder = hardware.choose_device("auto"), Location.of(images)
    settings = TrainSettings(preset="mask-rcnn", short_side=800, batch_size=1)
    config = configs.config_for(settings)
    ours = DetectorTrainee(config, device, None)
    examples = TrainingData.read(merged, folder, settings).examples()
    batches = Batches(examples, folder, ours.transform, settings)
    stock_set = configs.read(configs.DEFAULT)["train_dataloader"]["dataset"]
    names = tuple(category["name"] for category in coco.read(merged).categories)
    stock_set |= {"data_root": "", "ann_file": str(merged), "data_prefix": {"img": str(images)}}
    stock = DATASETS.build(stock_set | {"metainfo": {"classes": names}})

    rows: dict[str, dict[str, float]] = {}
    loaders = {"stock": lambda n: stock[n % len(stock)], "sos-ray": lambda n: batches[n][0][0][0]}
    for name, load in loaders.items():
        started = time.perf_counter()
        for n in range(samples):
            pickle.loads(pickle.dumps(load(n)["data_samples"]))
        rows[name] = {"loader, images/s": samples / (time.perf_counter() - started)}

    # The same picture and the same weights for each step.
    theirs = stock[0]
    theirs["data_samples"].gt_instances.labels[:] = 0
    name = Path(theirs["data_samples"].img_path).name
    example = next(examples[n] for n in range(len(examples)) if examples[n].name == name)
    sample = ours.transform(from_source(folder / name), example.instances)
    model = MODELS.build(ConfigDict(copy.deepcopy(config["model"]))).to(device).train()
    model.load_state_dict(ours.model.state_dict())
    runs = {
        "stock": lambda: model.parse_losses(
            model(**model.data_preprocessor(pseudo_collate([theirs]), True), mode="loss")
        )[0],
        "sos-ray": lambda: ours.losses(ours.model, [sample])["loss"],
    }
    if hardware.has_bf16(device):
        mixed = DetectorTrainee(config, device, torch.bfloat16)
        runs["sos-ray, bf16"] = lambda: mixed.losses(mixed.model, [sample])["loss"]
    for name, loss in runs.items():
        seconds = []
        for _ in range(1 + steps):
            started = time.perf_counter()
            (value := loss()).backward()
            value.item()
            seconds.append(time.perf_counter() - started)
        rows.setdefault(name, {})["step, seconds"] = min(seconds[1:])
    table(rows)


if __name__ == "__main__":
    typer.run(main)
