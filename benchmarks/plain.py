"""`merge` and `evaluate` as plain scripts on json, pyarrow and pycocotools."""

import json
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

from pyarrow import parquet
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def evaluate(results: str, truth: str) -> dict[str, float]:
    read = COCO(truth)
    scorer = COCOeval(read, read.loadRes(results), "segm")
    scorer.params.useCats = 0
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return {"ap": 100 * scorer.stats[0], "ar100": 100 * scorer.stats[8]}


def merge(run: str, annotations: str, out: str) -> dict[str, int]:
    content = json.loads(Path(annotations).read_text())
    by_image = defaultdict(list)
    for each in content["annotations"]:
        by_image[each["image_id"]].append(each["segmentation"])
    originals = len(content["annotations"])
    for shard in Path(run, "labels").glob("*.parquet"):
        for row in parquet.read_table(shard).to_pylist():
            size, shapes = [row["height"], row["width"]], by_image[row["image_id"]]
            theirs = [coco_mask.merge(coco_mask.frPyObjects(shape, *size)) for shape in shapes]
            ours = [{"size": size, "counts": mask["counts"]} for mask in row["masks"]]
            overlaps = coco_mask.iou(ours, theirs, [0] * len(theirs))
            kept = [n for n in range(len(ours)) if not theirs or overlaps[n].max() <= 0.2][:10]
            for n in kept:
                fields = {key: row["masks"][n][key] for key in ("score", "area", "bbox")}
                fields |= {"id": len(content["annotations"]) + 1, "image_id": row["image_id"]}
                fields |= {"category_id": 0, "iscrowd": 0, "pseudo": True, "segmentation": ours[n]}
                content["annotations"].append(fields)
    Path(out).write_text(json.dumps(content))
    return {"pseudo": len(content["annotations"]) - originals}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        summary = {"evaluate": evaluate, "merge": merge}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(summary))
