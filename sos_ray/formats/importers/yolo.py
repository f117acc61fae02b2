"""YOLO's boxes and polygons: a text file for each image, in shares of its width and height."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from sos_ray.errors import InputError
from sos_ray.formats import images, jsonio
from sos_ray.formats.importers import draft
from sos_ray.formats.importers.folder import Folder, each, image_size, pairing_key, suffix
from sos_ray.formats.importers.yolo_layout import DESCRIPTIONS, Layout, Sample, lines_of
from sos_ray.storage import Location

CLASS_LISTS = ("classes.txt", "obj.names")

_OVERHANG = 0.5  # how far a shape may pass the image's edge, as a share of it


def read_description(source: Location, file: Location) -> draft.Draft:
    """From a `data.yaml`."""
    layout = Layout.read(file)
    found = draft.Draft(source, layout.classes, [file], layout.repairs)
    return _read(found, layout.samples(), layout.has_keypoints)


def class_lists(folder: Folder) -> list[str]:
    return [name for name in folder.names if posixpath.basename(name).lower() in CLASS_LISTS]


def read_folder(source: Location, folder: Folder) -> draft.Draft:
    """From a `classes.txt` among the labels and the images, as labelImg and Label Studio save."""
    lists = class_lists(folder)
    files = [folder.location / name for name in lists]
    found = draft.Draft(source, _classes(files), files, folder.repairs)
    # A folder with a description is another data set, whose classes are numbered otherwise.
    others = tuple(
        posixpath.dirname(name) + "/"
        for name in folder.names
        if "/" in name and posixpath.basename(name) in DESCRIPTIONS
    )
    labels = defaultdict(list)
    for name in folder.names:
        if suffix(name) == ".txt" and name not in lists and not name.startswith(others):
            labels[pairing_key(name)].append(folder.location / name)
    samples = [
        Sample(name, folder.location / name, _label_file(folder.location / name, labels.get(key)))
        for key, names in folder.images_by_key.items()
        for name in names
        if not name.startswith(others)
    ]
    if not any(sample.labels for sample in samples):
        raise InputError(
            f"{folder.location} has no image with a label file. YOLO's labels need their images' "
            "sizes: give the folder that holds both"
        )
    if alone := len(labels.keys() - folder.images_by_key.keys()):
        found.repairs["text files with no image of their name, passed over"] += alone
    return _read(found, samples, has_keypoints=False)


def _label_file(image: Location, namesakes: list[Location] | None) -> Location | None:
    if namesakes and len(namesakes) > 1:
        raise InputError(f"{namesakes[0]} and {namesakes[1]} both annotate {image}: remove one")
    return namesakes[0] if namesakes else None


def _classes(files: list[Location]) -> dict[int, str]:
    """labelImg adds to its list as it goes, so one list may be the start of another."""
    classes: dict[int, str] = {}
    for file in files:
        titles = str(jsonio.read_text(file), "utf-8").rstrip().splitlines()
        for index, title in enumerate(map(str.strip, titles)):
            if not title:
                raise InputError(
                    f"{file}, line {index + 1} is blank, so the later classes' numbers are in "
                    "doubt: remove it, or put a name there"
                )
            if classes.setdefault(index, title) != title:
                raise InputError(
                    f"{file} has {title} as class {index}, and another list has {classes[index]}: "
                    "give one data set's folder"
                )
    return classes


def _read(found: draft.Draft, samples: list[Sample], has_keypoints: bool) -> draft.Draft:
    def load(sample: Sample) -> tuple[images.Size | None, list[tuple[int, str]]]:
        return image_size(sample.image), lines_of(sample.labels) if sample.labels else []

    lost, read = [], 0
    for sample, (size, lines) in zip(samples, each(load, samples), strict=True):
        objects = []
        for number, line in lines:
            with draft.naming(f"{sample.labels}, line {number}"):
                index, shares = _numbers(line, found.classes or {}, has_keypoints)
            if size:
                objects.append((index, _shape(shares, size)))
        if lines and not size:
            lost.append(sample.image)
        found.add(sample.name, size, objects, sample.labels or sample.image)
        found.files += [sample.labels] if sample.labels else []
        read += bool(objects)
    if lost and not read:
        raise InputError(
            f"{lost[0]} is missing or cannot be read, like every image that {found.source} has "
            "labels for. YOLO's labels need their images' sizes"
        )
    if lost:
        note = f"label files passed over, as their images cannot be read, such as {lost[0].name}"
        found.repairs[note] += len(lost)
    return found


def _numbers(line: str, classes: Mapping[int, str], has_keypoints: bool) -> tuple[int, list[float]]:
    """The class, and the four numbers of a box or the points of a polygon."""
    index, *shares = map(_number, line.split()[: 5 if has_keypoints else None])
    if len(shares) < 4:
        raise ValueError("it takes a class, and then a box of 4 numbers or a polygon's points")
    if index not in classes:
        raise ValueError(f"the class {index:g} is not among the {len(classes)} that have a name")
    if outside := [share for share in shares if not -_OVERHANG <= share <= 1 + _OVERHANG]:
        raise ValueError(f"{outside[0]:g} is not a share of the image's size, from 0 to 1")
    return int(index), shares[: len(shares) // 2 * 2]  # an odd last one is a model's confidence


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(f"{word[:30]!r} is not a number such as 0.25") from None


def _shape(shares: list[float], size: images.Size) -> draft.Shape:
    if is_box := len(shares) == 4:
        x, y, width, height = shares
        shares = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    pixels = [round(share * size[place % 2], 2) + 0.0 for place, share in enumerate(shares)]
    return draft.box(pixels) if is_box else draft.polygons([pixels])
