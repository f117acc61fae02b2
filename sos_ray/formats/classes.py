"""Which of a file's categories count as known."""

import re
from collections.abc import Sequence

from sos_ray.errors import InputError
from sos_ray.formats.coco import Dataset

VOC = (
    "person,bicycle,car,motorcycle,airplane,bus,train,boat,bird,cat,dog,horse,sheep,cow,bottle,"
    "chair,couch,potted plant,dining table,tv"
).split(",")
_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def _key(name: object) -> str:
    key = re.sub(r"[\s_/-]", "", str(name)).casefold()
    return _VOC_SPELLINGS.get(key, key)


def known_ids(dataset: Dataset, known: str | Sequence[str]) -> set[int]:
    """The category ids for `voc`, `all`, `none` or names, as a list or separated by commas."""
    names = known.split(",") if isinstance(known, str) else known
    categories = [(_key(category["name"]), category["id"]) for category in dataset.categories]
    ids: set[int] = set()
    for name in names:
        key = _key(name)
        wanted = {_key(each) for each in VOC} if key == "voc" else {key}
        found = {number for each, number in categories if key == "all" or each in wanted}
        if not found and key not in ("all", "none") and (key or len(names) == 1):
            choices = ", ".join(sorted({str(category["name"]) for category in dataset.categories}))
            raise InputError(
                f"known: {name.strip()!r} matches no category of {dataset.source}. "
                f"The choices are voc, all, none, {choices}"
            )
        ids |= found
    return ids
