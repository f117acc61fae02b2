"""A folder of annotation files, and the images that lie among them."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images, names, pool
from sos_ray.storage import Location

IMAGE_SUFFIXES = images.SUFFIXES | images.UNREAD_SUFFIXES

# Folders that part annotations from their images, and say nothing of which images those are.
_CONTAINERS = frozenset(
    "ann anns annotation annotations annots image images img imgs jpegimages json jsons label "
    "labels photos pictures txt xml xmls".split()
)


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def each[T, R](action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Several at a time, since a remote store takes long over every small file."""
    with ThreadPoolExecutor() as readers:
        return list(readers.map(action, items))


def is_there(file: Location) -> bool:
    """For a name out of an annotation file, which may be no possible path."""
    return os.path.isfile(file.path) if file.is_local else file.is_file()


def image_size(file: Location) -> images.Size | None:
    try:
        return images.size(file) if is_there(file) else None
    except ImageError:
        return None


def _plain_folders(name: str) -> list[str]:
    return [part for part in name.split("/")[:-1] if part.lower() not in _CONTAINERS]


def pairing_key(name: str) -> str:
    """Equal for an image and its annotations, as for `JPEGImages/a.jpg` and `Annotations/a.xml`."""
    return "/".join([*_plain_folders(name), _stem(name)])


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", posixpath.splitext(posixpath.basename(name))[0])


@dataclass
class Documents[T]:
    """A folder's files of one format."""

    by_name: dict[str, T]
    error: InputError | None = None  # of the first file that may be one, and cannot be read


@dataclass
class Folder:
    location: Location
    names: list[str]  # of its visible files at any depth, sorted
    repairs: Counter[str]
    is_listed: bool = True

    @staticmethod
    def of(location: Location) -> "Folder":
        found, repairs = [], Counter[str]()
        try:
            files = list(location.files(pool.is_visible))
        except PermissionError as error:
            raise InputError(f"{location}: no permission to list this folder") from error
        for file in files:
            if file.name.endswith("/"):
                repairs["folders that cannot be listed, passed over"] += 1
            elif file.name.encode(errors="replace").decode() != file.name:
                repairs["files whose name is not valid UTF-8, passed over"] += 1
            else:
                found.append(file.name)
        return Folder(location, sorted(found), repairs)

    @staticmethod
    def around(file: Location) -> "Folder":
        """For one file. Its folder may hold anything, and is not listed."""
        return Folder(file.parent, [file.name], Counter(), is_listed=False)

    @cached_property
    def images_by_key(self) -> dict[str, list[str]]:
        """By `pairing_key`."""
        found = defaultdict(list)
        for name in self.names:
            if suffix(name) in IMAGE_SUFFIXES:
                found[pairing_key(name)].append(name)
        return dict(found)

    def documents[T](self, ending: str, parse: Callable[[Location], T | None]) -> Documents[T]:
        """`parse` gives None for a file of another kind, such as a merged file."""

        def attempt(name: str) -> T | InputError | None:
            try:
                return parse(self.location / name)
            except InputError as error:
                return error

        wanted, found = [name for name in self.names if suffix(name) == ending], Documents[T]({})
        for name, result in zip(wanted, each(attempt, wanted), strict=True):
            if isinstance(result, InputError):
                found.error = found.error or result
            elif result is not None:
                found.by_name[name] = result
        return found

    def image_of(self, file: str, written: str) -> str:
        """The name of the image that the annotation `file` is for, which calls it `written`.

        Editors pair the two by their own names, so `written` goes stale when both are renamed.
        """
        beside, last = posixpath.dirname(file), posixpath.basename(written)
        if self.is_listed:
            namesakes = self.images_by_key.get(pairing_key(file), [])
        else:
            guess = posixpath.splitext(file)[0] + posixpath.splitext(written)[1]
            namesakes = [guess] if is_there(self.location / guess) and guess != file else []
        if not namesakes:
            return written if "/" in written else "/".join([*_plain_folders(file), written])
        if _stem(written) != _stem(file):
            self.repairs["files that name another image, taken for the one of their own name"] += 1
        return min(
            namesakes,
            key=lambda name: (
                posixpath.basename(name) != last,
                name != written and posixpath.dirname(name) != beside,
            ),
        )

    def size(self, name: str) -> images.Size | None:
        """Of an image in this folder. A path from another machine goes by its last part."""
        inside = names.relative(name)
        return image_size(
            self.location / (posixpath.basename(inside) if names.is_foreign(name) else inside)
        )
