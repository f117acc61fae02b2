"""A YOLO `data.yaml`: its classes, and where its images and their label files are."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from ruamel.yaml import YAML, YAMLError

from sos_ray.errors import InputError
from sos_ray.formats import jsonio, names
from sos_ray.formats.importers.folder import IMAGE_SUFFIXES, Folder, each, is_there, suffix
from sos_ray.storage import Location

DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")

_MOST_CLASSES = 1_000_000

_Title = str | int | float | bool
_Split = str | int | list[str | int] | None


class _Description(msgspec.Struct):
    names: list[_Title] | dict[int, _Title] | None = None
    nc: int | None = None
    path: str | int | None = None
    train: _Split = None
    val: _Split = None
    valid: _Split = None
    validation: _Split = None
    test: _Split = None
    kpt_shape: Any = None


@dataclass(frozen=True)
class Sample:
    name: str
    image: Location
    labels: Location | None


def lines_of(file: Location) -> list[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    lines = str(jsonio.read_text(file), "utf-8").splitlines()
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


@dataclass
class Layout:
    file: Location
    description: _Description
    repairs: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def read(file: Location) -> "Layout":
        try:
            content = YAML(typ="safe", pure=True).load(str(jsonio.read_text(file), "utf-8"))
            return Layout(file, msgspec.convert(content, _Description, strict=False))
        except msgspec.ValidationError as error:
            raise InputError(f"{file} is not a YOLO data.yaml: {error}") from error
        except (YAMLError, ValueError, TypeError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            line, cause = (
                f", line {mark.line + 1}" if mark else "",
                getattr(error, "problem", error),
            )
            raise InputError(f"{file}{line} is not valid YAML: {cause}") from None

    @property
    def classes(self) -> dict[int, str]:
        titles, count = self.description.names, self.description.nc or 0
        if titles is None and not 0 < count <= _MOST_CLASSES:
            raise InputError(f"{self.file} is not a YOLO data.yaml: it has no `names`")
        titles = [f"class {index}" for index in range(count)] if titles is None else titles
        pairs = titles.items() if isinstance(titles, dict) else enumerate(titles)
        return {index: str(title) for index, title in pairs}

    @property
    def has_keypoints(self) -> bool:
        return bool(self.description.kpt_shape)

    def samples(self) -> list[Sample]:
        """The images of every split, each once."""
        roots = [self.file.parent]
        if self.description.path is not None:
            roots.insert(0, _joined(self.file.parent, str(self.description.path)))
        found: dict[Location, Location | None] = {}
        places = list(self._splits(roots))
        for place in places:
            found |= self._listed(place, roots) if is_there(place) else self._in_folder(place)
        if not found:
            raise InputError(
                f"{self.file} leads to no image. YOLO's labels need their images' sizes: check "
                "`path`, `train` and `val`"
            )
        if not any(found.values()):
            image = next(iter(found))
            raise InputError(
                f"{self.file} leads to no label file. That of {image} would be in "
                f"{_labels_folder(image.parent)}"
            )
        root = next((each for each in roots if places[0].within(each)), self.file.parent)
        return [
            Sample(posixpath.relpath(image.path, root.path or "/"), image, labels)
            for image, labels in found.items()
        ]

    def _splits(self, roots: list[Location]) -> Iterator[Location]:
        seen = set()
        for key in ("train", "val", "valid", "validation", "test"):
            value = getattr(self.description, key)
            for written in map(str, value if isinstance(value, list) else [value] if value else []):
                # Roboflow writes `../train/images` for a folder that lies beside the file.
                inside = written.replace("\\", "/").removeprefix("../")
                meant = [_joined(root, each) for each in (inside, written) for root in roots]
                place = next(filter(_exists, [*meant, *_endings(written, roots)]), None)
                if place is None and key == "train":
                    raise InputError(f"{self.file}: `train` is {written}, which is not there")
                if place is None:
                    self.repairs[f"`{key}` entries that are not there, passed over"] += 1
                elif place not in seen:
                    seen.add(place)
                    yield place

    def _in_folder(self, place: Location) -> dict[Location, Location | None]:
        folder = Folder.of(place)
        self.repairs += folder.repairs
        apart = _labels_folder(place)
        listings = [folder] if apart == place else [folder, Folder.of(apart)]
        labels = {
            posixpath.splitext(name)[0]: listing.location / name
            for listing in listings
            for name in listing.names
            if suffix(name) == ".txt" and posixpath.basename(name) != "classes.txt"
        }
        found = {}
        for name in (name for name in folder.names if suffix(name) in IMAGE_SUFFIXES):
            stem = posixpath.splitext(name)[0]
            deeper = _labels_folder(Location("", f"/{posixpath.dirname(name)}")).path
            own = posixpath.join(deeper, posixpath.basename(stem)).lstrip("/")
            found[place / name] = labels.get(own) or labels.get(stem)
        if alone := len(set(labels.values()) - set(found.values())):
            self.repairs["text files with no image of their name, passed over"] += alone
        return found

    def _listed(self, file: Location, roots: list[Location]) -> dict[Location, Location | None]:
        """A list may hold paths of another machine, and is never followed out of the data set."""
        if suffix(file.name) != ".txt":
            raise InputError(f"{self.file}: {file} is neither a folder nor a .txt list of images")
        roots = list(dict.fromkeys([file.parent, *roots]))
        written = [line for _, line in lines_of(file)]
        found = each(partial(_listed_image, roots), written)
        if outside := [line for line, pair in zip(written, found, strict=True) if not pair]:
            raise InputError(
                f"{file} lists {outside[0]}, which is not in the data set's folder. "
                f"Set `path` in {self.file.name} to a folder that holds the images"
            )
        return dict(filter(None, found))


def _listed_image(roots: list[Location], written: str) -> tuple[Location, Location | None] | None:
    """The image, which may be missing, and its label file. None where it lies elsewhere."""
    meant = [_joined(root, written) for root in roots]
    inside = [each for each in meant if any(_is_under(each, root) for root in roots)]
    image = next(filter(is_there, [*inside, *_endings(written, roots, least=2)]), None)
    if (image := image or next(iter(inside), None)) is None:
        return None
    name = f"{posixpath.splitext(image.name)[0]}.txt"
    places = (_labels_folder(image.parent) / name, image.parent / name)
    return image, next(filter(is_there, places), None)


def _labels_folder(images: Location) -> Location:
    """The last folder named `images` becomes `labels`. Without one, labels lie by their images."""
    before, found, after = f"{images.path}/".rpartition("/images/")
    return Location(images.root, f"{before}/labels/{after}".rstrip("/")) if found else images


def _joined(folder: Location, written: str) -> Location:
    """It stays on the store of `folder`, whatever is written."""
    path = posixpath.normpath(posixpath.join(folder.path or "/", written.replace("\\", "/")))
    return Location(folder.root, path if folder.is_local else path.rstrip("/"))


def _endings(written: str, roots: list[Location], least: int = 1) -> list[Location]:
    """Where a path may lead now that its data set has moved, the longest match first."""
    parts = names.relative(written).split("/")
    starts = range(len(parts) - least + 1)
    return [_joined(root, "/".join(parts[start:])) for start in starts for root in roots]


def _is_under(place: Location, folder: Location) -> bool:
    return place.path.startswith(folder.path.rstrip("/") + "/")


def _exists(place: Location) -> bool:
    return os.path.exists(place.path) if place.is_local else place.version() is not None
