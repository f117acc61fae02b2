"""Other people's readers of our exports. It runs in their environment: see the Makefile."""

import json
import sys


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


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](sys.argv[2])))
