"""Other people's readers of our exports. It runs in their environment: see the Makefile."""

import json
import os
import sys
from pathlib import Path


def ultralytics(description):
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data, found = check_det_dataset(description, autodownload=False), {}
    for side in ("train", "val"):
        loaded = YOLODataset(data[side], data=data, task="segment", augment=False)
        found[side] = {
            label["im_file"].rpartition("/images/")[2]: {
                "classes": [data["names"][int(each)] for each in label["cls"].ravel()],
                "masks": len(label["segments"]),
                "brightness": float(loaded.load_image(index)[0].mean()),
            }
            for index, label in enumerate(loaded.labels)
        }
    return found


def datumaro(file):
    import datumaro

    dataset = datumaro.Dataset.import_from(file, "coco_instances")
    titles = dataset.categories()[datumaro.AnnotationType.label]
    return {
        item.id: sorted({a.id: titles[a.label].name for a in item.annotations}.values())
        for item in dataset
    }


def datumaro_and_back(file):
    """On the way, one mask is deleted and one is renamed."""
    import datumaro

    dataset = datumaro.Dataset.import_from(file, "coco_instances")
    item = max(dataset, key=lambda each: len(each.annotations))
    first, second = sorted({each.id for each in item.annotations})[:2]
    cup = dataset.categories()[datumaro.AnnotationType.label].add("cup")
    kept = [each for each in item.annotations if each.id != first]
    dataset.put(item.wrap(annotations=[a.wrap(label=cup) if a.id == second else a for a in kept]))
    dataset.export("back", "coco_instances", reindex=True)
    return ["back/annotations/instances_default.json"]


def label_studio(file):
    """There and back, by Label Studio's converter. On the way, two polygons are edited."""
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.converter.main import main

    sys.argv = ["label-studio-converter", "import", "coco", "-i", file, "-o", "tasks.json"]
    sys.argv += ["--image-root-url", "/data/local-files/?d=pool"]
    main()
    tasks = json.loads(Path("tasks.json").read_text())
    regions = max((each["annotations"][0]["result"] for each in tasks), key=len)
    polygons = [each for each in regions if each["type"] == "polygonlabels"]
    regions.remove(polygons[0])
    polygons[1]["value"]["polygonlabels"] = ["cup"]
    Path("tasks.json").write_text(json.dumps([t | {"id": n} for n, t in enumerate(tasks)]))
    os.environ["LOCAL_FILES_DOCUMENT_ROOT"] = os.getcwd()
    for copies in (False, True):
        converter = Converter("tasks.label_config.xml", ".", download_resources=copies)
        converter.convert_to_coco("tasks.json", f"copies-{copies}", is_dir=False)
    return [f"copies-{copies}/result.json" for copies in (False, True)]


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](sys.argv[2])))
