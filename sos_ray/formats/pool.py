"""The pool: which images a folder holds."""

import os
import posixpath
from typing import Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import images, jsonio, names
from sos_ray.formats.coco import Dataset, ImageRecord
from sos_ray.storage import File, Location, Place

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information"}


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One image of the pool."""

    name: str  # relative to the image folder
    id: int
    stamp: str  # the file's length, times and folder; empty where there is no file
    size: images.Size | None = None  # as the annotation file gives it
    problem: str | None = None  # why it cannot be read, where the listing shows that

    def row(self) -> dict[str, Any]:
        """The columns that identify it in a stage's results."""
        return {"file_name": self.name, "image_id": self.id, "stamp": self.stamp}


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_visible(part: str) -> bool:
    return not part.startswith(".") and part not in _SYSTEM_FOLDERS


def _entry(file: File, place: str, record: ImageRecord | None = None) -> Entry:
    name, problem = file.name.encode(errors="backslashreplace").decode(), file.problem
    if name != file.name:
        problem = "the file's name is not valid UTF-8: rename it"
    elif _suffix(name) in images.UNREAD_SUFFIXES:
        problem = f"{_suffix(name)} files are not read: convert it to JPEG, PNG or TIFF"
    elif file.size > images.MAX_BYTES:
        problem = f"larger than the limit of {images.MAX_BYTES // 10**9} GB"
    image_id, size = (record.id, record.size) if record else (jsonio.stable_id(name), None)
    stamp = f"{file.size}:{file.modified_ns}:{file.changed_ns}:{place}"
    return Entry(name, image_id, stamp, size, problem)


def image_folder(place: Place) -> Location:
    folder = Location.of(place)
    folder.reach()
    if not folder.is_folder():
        raise InputError(f"{folder} is not a folder")
    return folder


def list_pool(folder: Location, annotations: Dataset | None = None) -> list[Entry]:
    """The folder's images, by name; or with `annotations`, just that file's, with its ids."""
    files = folder.files(is_visible)
    real = os.path.realpath(folder.path) if folder.is_local else str(folder)
    place = jsonio.fingerprint(os.fsencode(real))[:8]
    if annotations is None:
        pictures = images.SUFFIXES | images.UNREAD_SUFFIXES
        entries = [
            _entry(file, place)
            for file in files
            if _suffix(file.name) in pictures or file.name.endswith("/")
        ]
        if not entries:
            raise InputError(f"{folder} holds no images")
        return sorted(entries, key=lambda entry: entry.name)

    by_name = {file.name: file for file in files}
    found = names.match(annotations.names, by_name, folder.path)
    taken = {name for name in found.values() if isinstance(name, str)}
    if not taken:
        first = next((f": {annotations.images[i].name}: {why}" for i, why in found.items()), "")
        raise InputError(f"{folder} holds none of the images of {annotations.source}{first}")
    entries = []
    for record in annotations.images.values():
        if isinstance(name := found[record.id], str):
            entries.append(_entry(by_name[name], place, record))
        else:
            unique = f"{record.name} (id {record.id})" if record.name in taken else record.name
            taken.add(unique)
            entries.append(Entry(unique, record.id, "", record.size, str(name)))
    return entries
