"""Ultralytics' layout for segmentation: one line, and so one ring, for each object."""

import io
import logging
import posixpath
import re
from collections import Counter
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from sos_ray.config import ExportSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import coco, images, jsonio, names, polygons, pool
from sos_ray.outputs import Output
from sos_ray.storage import Location

log = logging.getLogger(__name__)

_MARK = b"# Written by sos-ray export\n"
_DESCRIPTION = re.compile(
    _MARK
    + rb"(train: images\nval: images|train: train.txt\nval: val.txt)\n"
    + rb'names:(\n  \d+: "(?:[^"\\]|\\[\s\S])*")*\n'
)
_LABELS = re.compile(rb"(\d+( [01]\.\d{7}){6,}\n)*")
_ALWAYS_COUNTED = ("images", "annotations", "boxes_as_rectangles")
_UNREAD_SUFFIXES = (".jfif", ".jpe")  # JPEG files that Ultralytics passes over


def export(
    dataset: coco.Dataset, out: Location, folder: Location | None, settings: ExportSettings
) -> dict[str, Any]:
    """The images in `folder` are copied in, unless it is the export's own `images/`."""
    texts = (file for file in dataset.imported_from if file.name.endswith((".txt", ".yaml")))
    if any(file.within(out) for file in texts):
        raise InputError(f"writing into {out} would overwrite an input: choose another output")
    has_crowds = dataset.crowds(settings.crowd_as_objects, "export")
    in_place = folder is not None and folder.within(out / "images")
    copying = folder is not None and not in_place
    sources, failures = _sources(dataset, folder)
    paths = {i: f"images/{name}" for i, name in sources.items()} if in_place else _paths(sources)
    _require_own_labels(paths)
    counted = Counter(a.image_id for a in dataset.annotations if not (a.crowd and has_crowds))
    lengths = {_label_path(path): counted[image_id] for image_id, path in paths.items()}
    earlier = _Earlier(out, Location.of(dataset.source), lengths)
    output = Output(out, "yolo", earlier)
    output.check(["data.yaml", "train.txt", "val.txt", *lengths])
    if folder and copying:
        _check_copies(output, earlier, folder, dataset, sources, paths)

    classes = {category["id"]: index for index, category in enumerate(dataset.categories)}
    counts: Counter[str] = Counter(images=0, annotations=0)
    listed = {}
    with output:
        for image_id, path in paths.items():
            record = dataset.images[image_id]
            if folder is not None:
                try:
                    copy = _Copy(folder / sources[image_id], record.size, path)
                    if in_place:
                        copy.require_unchanged()
                except ImageError as error:
                    failures[sources[image_id]] = str(error)
                    continue
                record.size, path = copy.size, path if in_place else copy.path
                if copying and output.is_free(path):  # or else the same bytes are there already
                    output.write(path, copy.data)
                counts["images_converted" if copying else "images_shown_otherwise"] += copy.redrawn
            lines = []
            for annotation in dataset.by_image.get(image_id, ()):
                if annotation.crowd and has_crowds:
                    counts["crowds_left_out"] += 1
                elif numbers := _numbers(annotation, dataset.size(image_id), settings.tolerance):
                    lines.append(f"{classes[annotation.category_id]} {numbers}\n")
                    counts["boxes_as_rectangles"] += not annotation.has_mask
                else:
                    counts["outside_the_image"] += 1
            output.write(_label_path(path), "".join(lines).encode())
            listed[path] = jsonio.stable_id(posixpath.splitext(path)[0])
            counts.update(images=1, annotations=len(lines))
        train, val = _split(listed, settings.val_share)
        for name, part in (("train.txt", train), ("val.txt", val)):
            output.write(name, "".join(f"./{path}\n" for path in part).encode())
        output.write("data.yaml", _description(dataset))
        # The copy of an image that has gone missing may be the last one.
        failed = {_stem(name) for name in failures}
        output.delete_others(
            keep=lambda name: _stem(name) in failed or not (copying or name.startswith("labels/"))
        )
    if unlike := counts["images_shown_otherwise"]:
        log.warning(
            "%d images have deep samples or transparency, and Ultralytics may show them otherwise. "
            "An export into another folder converts them",
            unlike,
        )
    shown = {key: count for key, count in counts.items() if count or key in _ALWAYS_COUNTED}
    return {**shown, "val_images": len(val), "failed": len(failures), "failures": failures}


def is_export(description: Location) -> bool:
    """Whether `export` wrote this data.yaml."""
    return description.read_input().startswith(_MARK)


def _sources(
    dataset: coco.Dataset, folder: Location | None
) -> tuple[dict[int, str], dict[str, str]]:
    """Each image's name in the image folder, and the images that cannot be had."""
    if folder is None:
        return {i: names.relative(name) for i, name in dataset.names.items()}, {}
    entries = pool.list_pool(folder, dataset)
    failures = {entry.name: entry.problem for entry in entries if entry.problem}
    return {entry.id: entry.name for entry in entries if not entry.problem}, failures


def _paths(sources: dict[int, str]) -> dict[int, str]:
    """Under `images/`, with no other folder of that name, which would mislead Ultralytics."""
    parts = {image_id: name.split("/") for image_id, name in sources.items()}
    short = {
        i: "/".join(["images", *(p for p in each[:-1] if p != "images"), each[-1]])
        for i, each in parts.items()
    }
    if len(set(map(_label_path, short.values()))) == len(short):
        return short
    return {i: "images/" + re.sub("(?<![^/])images/", "images_/", n) for i, n in sources.items()}


def _stem(path: str) -> str:
    return posixpath.splitext(names.relative(path).rpartition("/")[2])[0]


def _label_path(image_path: str) -> str:
    """Where Ultralytics looks: the last folder named `images` becomes `labels`."""
    before, _, after = f"/{image_path}".rpartition("/images/")
    return f"{before}/labels/{posixpath.splitext(after)[0]}.txt"[1:]


def _require_own_labels(paths: dict[int, str]) -> None:
    owners: dict[str, int] = {}
    for image_id, path in paths.items():
        if len(path.splitlines()) > 1:
            raise InputError(f"{path} has a line break in its name, which YOLO's lists cannot hold")
        # Laptops' disks do not tell upper from lower case.
        if (other := owners.setdefault(_label_path(path).casefold(), image_id)) != image_id:
            raise InputError(
                f"{paths[other]} and {path} would share one YOLO label file: rename one of them"
            )


class _Earlier:
    """Tells the files of an export that has no receipt. They are replaced, but never deleted."""

    def __init__(self, out: Location, source: Location, lines: dict[str, int]) -> None:
        """`lines` holds the number that each label file is about to get from `source`."""
        self.out, self.source, self.lines = out, source, lines
        self.plain_copies: set[Location] = set()  # images that are byte for byte the pool's
        description = out / "data.yaml"
        self.exists = description.is_file() and bool(_DESCRIPTION.fullmatch(description.read()))

    def __call__(self, file: Location) -> bool:
        name = file.path.removeprefix(f"{self.out.path}/")
        if not self.exists or name == "data.yaml" or file in self.plain_copies:
            return self.exists
        if name in ("train.txt", "val.txt"):
            return file.read().startswith(b"./images/")
        if name not in self.lines or not _LABELS.fullmatch(data := file.read()):
            return False
        # Unless the source has changed since, another number of lines is somebody's edit.
        source_time, own_time = ((each.version() or (0, 0))[1] or 0 for each in (self.source, file))
        return source_time > own_time or data.count(b"\n") == self.lines[name]


class _Copy:
    """An image as a file in which Ultralytics sees what was annotated."""

    def __init__(self, source: Location, size: images.Size | None, path: str) -> None:
        self.data, self.path = images.read_bytes(source), path
        picture, (stem, suffix) = images.decode(self.data, size), posixpath.splitext(path)
        self.size, self._upright = picture.image.size, picture.upright
        self._unread = suffix.lower() in _UNREAD_SUFFIXES
        self.redrawn = picture.converted or not picture.upright
        is_jpeg = self.data.startswith(b"\xff\xd8")
        if self.redrawn:
            file = io.BytesIO()
            picture.image.save(file, "JPEG" if is_jpeg else "PNG", quality=95)
            self.data = file.getvalue()
        if self._unread or (self.redrawn and not is_jpeg):
            self.path = stem + (".jpg" if is_jpeg else ".png")

    def require_unchanged(self) -> None:
        if self._unread or not self._upright:
            cause = "passes over its extension" if self._unread else "would turn it by its EXIF tag"
            raise ImageError(f"Ultralytics {cause}: export into another folder, to have it copied")


def _check_copies(
    output: Output,
    earlier: _Earlier,
    folder: Location,
    dataset: coco.Dataset,
    sources: dict[int, str],
    paths: dict[int, str],
) -> None:
    """Refuse where a copy would replace a file that is neither ours nor the very same."""
    present = {f"images/{file.name}" for file in (output.folder / "images").files()}
    output.check_folders(paths.values())
    for image_id, path in paths.items():
        stem = posixpath.splitext(path)[0]
        if all(map(output.is_free, {path, f"{stem}.jpg", f"{stem}.png"} & present)):
            continue
        try:
            copy = _Copy(folder / sources[image_id], dataset.images[image_id].size, path)
        except ImageError:
            continue
        there = output.folder / copy.path
        data = there.read() if there.is_file() else None
        if data != copy.data:
            if data == (folder / sources[image_id]).read():
                earlier.plain_copies.add(there)
            output.check([copy.path])


def _numbers(annotation: coco.Annotation, size: images.Size, tolerance: float | None) -> str:
    """Its ring, as shares of the width and the height. Empty where it covers no pixel."""
    shape = annotation.outline()
    ring = np.reshape(shape[0], (-1, 2)) if isinstance(shape, list) and len(shape) == 1 else None
    if ring is None or not ((ring >= 0) & (ring <= size)).all():
        pieces = polygons.pieces(annotation.rle(size), tolerance)
        if not pieces:
            return ""
        ring = polygons.joined([ring for piece in pieces for ring in piece])
    return " ".join(f"{share:.7f}" for share in np.clip(ring / size, 0, 1).ravel().tolist())


def _split(draws: dict[str, int], val_share: float) -> tuple[list[str], list[str]]:
    """An image's side depends on its name alone, so it stays there as the pool grows.

    Ultralytics needs an image on each side, so the nearest crosses over to an empty one.
    """
    order = sorted(draws, key=lambda path: (draws[path], path))
    count = sum(draw < val_share * 2**53 for draw in draws.values())
    if len(order) < 2 or not val_share:
        log.warning("No image is held out, so val.txt repeats train.txt")
        return sorted(order), sorted(order)
    count = min(max(count, 1), len(order) - 1)
    return sorted(order[count:]), sorted(order[:count])


def _description(dataset: coco.Dataset) -> bytes:
    text = io.BytesIO()
    # Quoted, because YOLO tools read YAML 1.1, in which a bare `no` is not text.
    titles = {index: Quoted(str(each["name"])) for index, each in enumerate(dataset.categories)}
    YAML().dump({"train": "train.txt", "val": "val.txt", "names": titles}, text)
    return _MARK + text.getvalue()
