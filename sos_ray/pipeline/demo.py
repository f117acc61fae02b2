"""`demo`: the whole job, small, on photographs that come with scikit-image."""

import io
from importlib.resources import files

from sos_ray.formats import coco, images
from sos_ray.formats.storage import Location, Place, output_folder
from sos_ray.pipeline import Summary, session
from sos_ray.pipeline.label import label
from sos_ray.pipeline.merge import merge
from sos_ray.pipeline.report import write_report
from sos_ray.pipeline.train import train
from sos_ray.report.drawing import overlay

_PHOTOGRAPHS = ("astronaut.png", "coffee.png", "coins.png", "motorcycle_left.png")


def demo(out: Place = "sos-ray-demo") -> Summary:
    """Label with ViT-B, merge, train a few steps, and write overlays and the report into `out`."""
    target = output_folder(out)
    folder, run, merged = target / "images", target / "run", target / "merged.json"
    for name in _PHOTOGRAPHS:
        if not (folder / name).is_file():
            (folder / name).write((files("skimage.data") / name).read_bytes())
    with session.kept_open():
        labeled = label(folder, run, sam="vit-b")
        pseudo = merge(run, merged)["pseudo"]
        trained = train(
            merged, folder, target / "model", iterations=4, batch_size=2, short_side=192
        )
    _overlays(coco.read(merged), folder, target / "overlays")
    return {
        "images": labeled["labeled"],
        "pseudo": pseudo,
        "merged": str(merged),
        "model": trained["model"],
        "overlays": str(target / "overlays"),
        "report": write_report(run, target / "report")["page"],
        "failures": labeled["failures"],
    }


def _overlays(dataset: coco.Dataset, folder: Location, out: Location) -> None:
    for record in dataset.images.values():
        image, file = images.read(folder / record.name), io.BytesIO()
        rles = [each.rle(image.size) for each in dataset.by_image.get(record.id, ())]
        overlay(image, rles).save(file, "PNG")
        (out / record.name).write(file.getvalue())
