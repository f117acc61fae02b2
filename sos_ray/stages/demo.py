"""`demo`: the whole job, small, on photographs that come with scikit-image."""

import io
from functools import partial
from importlib.resources import files

from sos_ray.errors import InputError
from sos_ray.executor import session
from sos_ray.formats import coco, images, pool
from sos_ray.outputs import Output, OutputFile, output_folder
from sos_ray.report.drawing import overlay
from sos_ray.stages import Summary
from sos_ray.stages.inputs import made_from
from sos_ray.stages.label import label
from sos_ray.stages.merge import merge
from sos_ray.stages.report import claim_report, write_report
from sos_ray.stages.train import train
from sos_ray.storage import Location, Place
from sos_ray.store import model as model_folder

_PHOTOGRAPHS = ("astronaut.png", "coffee.png", "coins.png", "motorcycle_left.png")
_SHORT_TRAINING = {"preset": "dinov2", "iterations": 200, "short_side": 256}


def demo(out: Place = "sos-ray-demo") -> Summary:
    """Label with ViT-B, merge, train briefly, and write overlays and the report into `out`."""
    target = output_folder(out)
    folder, run, merged = target / "images", target / "run", target / "merged.json"
    photographs = {name: (files("skimage.data") / name).read_bytes() for name in _PHOTOGRAPHS}
    for file in output_folder(folder).files(pool.is_visible):
        if file.problem or photographs.get(file.name) != (folder / file.name).read():
            raise InputError(f"{folder / file.name} is not of the demo: choose another --out")
    overlays = Output(target, "demo", partial(_is_unreceipted, folder, merged))
    overlays.check(f"overlays/{name}" for name in _PHOTOGRAPHS)
    OutputFile(merged, recognise=made_from(None))
    model_folder.claim(output_folder(target / "model"))
    claim_report(target / "report")
    for name, data in photographs.items():
        if not (folder / name).is_file():
            (folder / name).write(data)
    with session.kept_open():
        labeled = label(folder, run, sam="vit-b")
        pseudo = merge(run, merged)["pseudo"]
        trained = train(merged, folder, target / "model", **_SHORT_TRAINING)
    with overlays:
        for name, data in _overlays(coco.read(merged), folder).items():
            overlays.write(f"overlays/{name}", data)
    return {
        "images": labeled["labeled"],
        "pseudo": pseudo,
        "merged": str(merged),
        "model": trained["model"],
        "predictions": trained["pictures"],
        "overlays": str(target / "overlays"),
        "report": write_report(run, target / "report")["page"],
        "failures": labeled["failures"],
    }


def _overlays(dataset: coco.Dataset, folder: Location) -> dict[str, bytes]:
    drawn = {}
    for record in dataset.images.values():
        image, file = images.read(folder / record.name), io.BytesIO()
        rles = [each.rle(image.size) for each in dataset.by_image.get(record.id, ())]
        overlay(image, rles).save(file, "PNG")
        drawn[record.name] = file.getvalue()
    return drawn


def _is_unreceipted(folder: Location, merged: Location, file: Location) -> bool:
    """Whether drawing the earlier merged file again gives this very picture."""
    try:
        again = _overlays(coco.read(merged), folder)[file.name]
        return images.decode(again).image.tobytes() == images.read(file).tobytes()
    except (InputError, KeyError):
        return False
