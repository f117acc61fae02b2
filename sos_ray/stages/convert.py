"""`convert`: other tools' annotations and the paper's other data sets, as plain COCO."""

from functools import partial

from sos_ray.errors import InputError
from sos_ray.formats import datasets, unreceipted
from sos_ray.outputs import OutputFile
from sos_ray.stages import Summary
from sos_ray.stages.inputs import made_from, read_annotations
from sos_ray.storage import Location, Place


def convert(source: Place, out: Place) -> Summary:
    """Write VIA, LabelMe, YOLO, Pascal VOC, LVIS, UVO or ADE20K annotations as a COCO file."""
    place = Location.of(source)
    place.reach()
    if place.is_folder() and (scenes := datasets.ade20k_scenes(place)):
        target = OutputFile(out, recognise=partial(unreceipted.is_coco_output, None))
        if target.location.within(place) and target.location.name.startswith("ADE_"):
            raise InputError(f"{target} would be taken for a file of ADE20K: name it otherwise")
        return {"file": str(target), **datasets.from_ade20k(place, scenes, target)}
    target = OutputFile(out, annotations=[place], recognise=made_from(place))
    return {"file": str(target), **datasets.from_coco_like(read_annotations(place), target)}
