"""The pool: which images a folder holds, and how an annotation file's names map onto them."""

import hashlib
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec

from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images
from sos_ray.formats.coco import Dataset, ImageRecord
from sos_ray.formats.storage import File, Location, Place

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One image of the pool."""

    name: str  # relative to the image folder
    id: int
    stamp: str  # the file's length and time: it changes when the file does
    size: images.Size | None = None  # as the annotation file gives it
    problem: str | None = None  # why it cannot be read, where the listing shows that

    def row(self) -> dict[str, Any]:
        """The columns that identify it in a stage's results."""
        return {"file_name": self.name, "image_id": self.id, "stamp": self.stamp}


class Names:
    """Finds the file that an annotation tool meant, on whatever machine it wrote the name."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._names:
            index[_parts(name)[-1]].append(name)
        return index

    def find(self, written: str) -> str | None:
        """The name whose path ends as `written` does, or is the end of it; the longest such."""
        if written in self._names:
            return written
        wanted = _parts(written)
        ranked = defaultdict(list)
        for name in self._by_last_part.get(wanted[-1], ()):
            parts = _parts(name)
            shared = min(len(parts), len(wanted))
            if parts[-shared:] == wanted[-shared:]:
                ranked[shared, len(parts) == shared].append(name)
        # Another machine's folders need not resemble ours: then the file name alone must decide.
        best = ranked[max(ranked)] if ranked else self._by_last_part.get(wanted[-1], [])
        if len(best) > 1:
            raise ImageError(f"the name is ambiguous: it fits {' and '.join(sorted(best)[:3])}")
        return best[0] if best else None

    def match(self, records: Iterable[ImageRecord]) -> dict[int, str | ImageError]:
        """For each image id, its file or the reason that it has none."""
        found: dict[int, str | ImageError] = {}
        claims = defaultdict(list)
        for record in records:
            try:
                name = self.find(record.name)
            except ImageError as error:
                found[record.id] = error
                continue
            found[record.id] = name or ImageError("the file is missing")
            if name:
                claims[name].append(record)
        for name, rivals in claims.items():
            if len(rivals) > 1:
                found.update(_settle(name, rivals))
        return found


def _settle(name: str, rivals: list[ImageRecord]) -> dict[int, ImageError]:
    """Several images lead to one file: `a/x.jpg` must not stand in for a missing `b/x.jpg`."""
    parts = _parts(name)
    fitting = [record for record in rivals if _parts(record.name)[-len(parts) :] == parts]
    fitting = [record for record in fitting if _parts(record.name) == parts] or fitting
    owner = fitting[0] if len({tuple(_parts(record.name)) for record in fitting}) == 1 else None
    cause = ImageError(f"the annotation file has {len(rivals)} images that all lead to {name}")
    return {record.id: cause for record in rivals if record is not owner}


def _parts(name: str) -> list[str]:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


def relative(written: str) -> str:
    """A name from an annotation file, as a path that stays inside whatever folder it is put in."""
    return "/".join(part for part in _parts(written) if not part.endswith(":"))


def stable_id(name: str) -> int:
    """An id that depends on the name alone. It stays under 2^53, which any JSON reader keeps."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % (2**53 - 1) + 1


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _is_visible(name: str) -> bool:
    return not any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in name.split("/"))


def _entry(file: File, record: ImageRecord | None = None) -> Entry:
    name, problem = file.name.encode(errors="backslashreplace").decode(), None
    if name != file.name:
        problem = "the file's name is not valid UTF-8: rename it"
    elif _suffix(name) in images.UNREAD_SUFFIXES:
        problem = f"{_suffix(name)} files are not read: convert it to JPEG, PNG or TIFF"
    elif file.size > images.MAX_BYTES:
        problem = f"larger than the limit of {images.MAX_BYTES // 10**9} GB"
    image_id, size = (record.id, record.size) if record else (stable_id(name), None)
    return Entry(name, image_id, f"{file.size}:{file.modified_ns}", size, problem)


def image_folder(place: Place) -> Location:
    folder = Location.of(place)
    folder.reach()
    if not folder.is_folder():
        raise InputError(f"{folder} is not a folder")
    return folder


def list_pool(folder: Location, annotations: Dataset | None = None) -> list[Entry]:
    """The folder's images, by name; or with `annotations`, just that file's, with its ids."""
    files = (file for file in folder.files() if _is_visible(file.name))
    if annotations is None:
        pictures = images.SUFFIXES | images.UNREAD_SUFFIXES
        entries = [_entry(file) for file in files if _suffix(file.name) in pictures]
        if not entries:
            raise InputError(f"{folder} holds no images")
        return sorted(entries, key=lambda entry: entry.name)

    by_name = {file.name: file for file in files}
    found = Names(by_name).match(annotations.images.values())
    taken = {name for name in found.values() if isinstance(name, str)}
    if not taken:
        first = next((f": {annotations.images[i].name}: {why}" for i, why in found.items()), "")
        raise InputError(f"{folder} holds none of the images of {annotations.source}{first}")
    entries = []
    for record in annotations.images.values():
        if isinstance(name := found[record.id], str):
            entries.append(_entry(by_name[name], record))
        else:
            unique = f"{record.name} (id {record.id})" if record.name in taken else record.name
            taken.add(unique)
            entries.append(Entry(unique, record.id, "", record.size, str(name)))
    return entries
