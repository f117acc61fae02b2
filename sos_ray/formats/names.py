"""The one mapping from an annotation file's image names to the pool's.

A name may have been written on another machine, so its folders need not be the pool's. Whole
folders are therefore mapped, never single files: where `day1/1.jpg` is in `day1/`, a missing
`day1/2.jpg` is missing, whatever other folders hold a `2.jpg`.
"""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from urllib.parse import unquote

from sos_ray.errors import ImageError

Folder = tuple[str, ...]
Matches = dict[int, str | ImageError]
"""For each image id, its name in the pool or the reason that it has none."""

_ELSEWHERE = "/"  # the first part of a path that is absolute, or that climbs with `..`
_NAMES_TRIED = 50  # of one folder, to tell which of several it is
# Folders whose names say nothing of which pictures they hold, and those that say just that.
_CONTAINERS = frozenset(
    "data dataset image images img imgs jpegimages media photos pictures upload uploads".split()
)
_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|dev|test(ing)?)[-_ ]?\d*")


def _split(name: str) -> tuple[Folder, str]:
    """The folder, and the file's name. All but its stem is in lower case."""
    # Label Studio names a local file as `/data/local-files/?d=PATH`.
    path = unicodedata.normalize("NFC", name).replace("\\", "/").replace("/?d=", "/")
    *folder, last = path.split("/")
    elsewhere = bool(folder) and (folder[0] in ("", "..") or folder[0].endswith(":"))
    parts = [part for part in folder if part not in ("", ".", "..") and not part.endswith(":")]
    stem, extension = posixpath.splitext(last)
    return (_ELSEWHERE,) * elsewhere + tuple(map(str.lower, parts)), stem + extension.lower()


def relative(written: str) -> str:
    """A name from an annotation file, as a path that stays inside whatever folder it is put in."""
    parts = unicodedata.normalize("NFC", written).replace("\\", "/").split("/")
    return "/".join(p for p in parts if p not in ("", ".", "..") and not p.endswith(":"))


def ends_with(path: str, name: str) -> bool:
    """Whether `name`, folders and all, is the end of `path`."""
    return f"/{relative(path)}".endswith(f"/{relative(name)}")


def is_foreign(path: str) -> bool:
    """Whether it is absolute or climbs with `..`, so that its folders need not be the pool's."""
    return _split(path)[0][:1] == (_ELSEWHERE,)


def match(written: Mapping[int, str], pool: Iterable[str], root: str = "") -> Matches:
    """Find the `written` names, by image id, among the names in the folder at the path `root`."""
    names = set(pool)
    if len(unique := set(written.values())) == len(written) and unique <= names:
        return dict(written)
    return Index(names, root).match(written)


class Index:
    """A pool's names by folder, for those who `match` many times."""

    def __init__(self, names: set[str], root: str = "") -> None:
        self.names = names
        # With the root's own folders in front, `day1/1.jpg` is seen to fit the pool `day1`.
        self.root: Folder = (_ELSEWHERE, *(p for p in _split(f"/{root}/")[0] if p != _ELSEWHERE))
        self.files: dict[Folder, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self.holders: dict[str, list[Folder]] = defaultdict(list)
        for name in sorted(names):
            folder, file = _split(name)
            folder = self.root + folder
            if file not in self.files[folder]:
                self.holders[file].append(folder)
            self.files[folder][file].append(name)
        self.files = {folder: dict(files) for folder, files in self.files.items()}

    @cached_property
    def by_ending(self) -> dict[Folder, list[Folder]]:
        index = defaultdict(list)
        for folder in self.files:
            for length in range(1, len(folder)):
                index[folder[-length:]].append(folder)
        return dict(index)

    @cached_property
    def folder_names(self) -> set[str]:
        return {part for folder in self.files for part in folder[len(self.root) :]}

    def match(self, written: Mapping[int, str]) -> Matches:
        groups: dict[Folder, dict[int, str]] = defaultdict(dict)
        for image_id, name in written.items():
            folder, file = self._spelling(name)
            groups[folder][image_id] = file
        places, depths = self._places(groups)
        found: Matches = {}
        claims: dict[str, list[tuple[Folder, int]]] = defaultdict(list)
        for folder, files in groups.items():
            for image_id, file in files.items():
                place = places.get(folder)
                if place is _ANYWHERE:
                    place = holders[0] if len(holders := self.holders.get(file, [])) == 1 else None
                found[image_id] = hit = self._file(place, file, written[image_id])
                if isinstance(hit, str):
                    claims[hit].append((folder, image_id))
        losers: dict[Folder, ImageError] = {}
        for name, rivals in claims.items():
            if len(rivals) > 1:
                cause = ImageError(f"the annotation file has several images that lead to {name}")
                best = max(depths[folder] for folder, _ in rivals)
                leaders = {folder for folder, _ in rivals if depths[folder] == best}
                winner = next(i for f, i in rivals if f in leaders) if len(leaders) == 1 else None
                found |= {image_id: cause for _, image_id in rivals if image_id != winner}
                # Two folders that share a file's name are not one folder of the pool.
                losers |= {f: cause for f, _ in rivals if winner is None or f not in leaders}
        for folder, cause in losers.items():
            found |= {i: cause for i in groups[folder] if isinstance(found[i], str)}
        return {image_id: found[image_id] for image_id in written}

    def _spelling(self, name: str) -> tuple[Folder, str]:
        """As it is written, unless only its percent-decoded form is known here."""
        folder, file = _split(name)
        if "%" in name and name not in self.names:
            plain_folder, plain_file = _split(unquote(name))
            if file not in self.holders or folder[-1:] not in self.by_ending:
                return plain_folder, file if file in self.holders else plain_file
        return folder, file

    def _file(self, place: Folder | None, file: str, written: str) -> str | ImageError:
        names = self.files.get(place or (), {}).get(file, [])
        if len(names) > 1:  # `a.jpg` beside `a.JPG`
            names = [name for name in names if ends_with(written, name)] or names
        if len(names) == 1:
            return names[0]
        others = names or [self.files[each][file][0] for each in self.holders.get(file, [])[:3]]
        if len(others) > 1 and (names or place is None or not _split(written)[0]):
            return ImageError(f"the name is ambiguous: it fits {' and '.join(others)}")
        hint = f" ({others[0]} is in another folder)" if others else ""
        return ImageError(f"the file is missing{hint}")

    def _places(
        self, groups: dict[Folder, dict[int, str]]
    ) -> tuple[dict[Folder, Folder], dict[Folder, float]]:
        """The pool's folder for each written one, and how many of their last parts agree."""
        depths: dict[Folder, float] = {}
        for folder, group in groups.items():
            here = self.files.get(self.root + folder, {})
            if any(file in here for file in group.values()):
                depths[folder] = float("inf")
            else:
                shared = (n for n in range(len(folder), 0, -1) if folder[-n:] in self.by_ending)
                depths[folder] = next(shared, 0)
        places: dict[Folder, Folder] = {}
        # What each start of a written path stands for. The surest folders decide that for all.
        starts: dict[Folder, Folder] = {self.root: self.root} if len(self.root) > 1 else {}
        for folder in sorted(groups, key=lambda each: (-depths[each], len(each), each)):
            files = set(groups[folder].values())
            depth = int(min(depths[folder], len(folder)))
            if depths[folder] == float("inf"):
                place: Folder | None = self.root + folder
            elif (place := _translated(folder, starts)) is not None:
                places[folder] = place
                continue
            else:
                place, depth = self._find(folder, files, depth)
            if place is not None:
                places[folder] = place
                start = folder[: len(folder) - depth]
                if folder and place is not _ANYWHERE and self._count(place, files):
                    starts.setdefault(start, place[: len(place) - depth])
        return places, depths

    def _count(self, place: Folder, files: Iterable[str]) -> int:
        return sum(file in self.files[place] for file in files)

    def _find(self, folder: Folder, files: set[str], depth: int) -> tuple[Folder | None, int]:
        """The folder that holds `files`, if that is beyond doubt, and the depth that agrees."""
        alike = self.by_ending[folder[-depth:]] if depth else []
        in_container = bool(_CONTAINERS.intersection(folder[-1:]))
        if in_container and len(alike) == 1 and not self._count(alike[0], files):
            alike, depth = [], 0  # such a name often fits by chance
        if alike:
            fitting = [each for each in alike if self._may_be(folder[:-depth], each[:-depth])]
            return self._fullest(fitting, files), depth
        if self.folder_names.intersection(folder[-1:]) and not in_container:
            return None, 0  # the pool has that folder, with no image in it
        if self.root in self.files and self._count(self.root, files):
            return self.root if self._may_be(folder, self.root) else None, 0
        # Nothing but the files' names is left to go by, which will not do where most of them recur.
        holders = [self.holders[file] for file in files if file in self.holders]
        places = {each[0] for each in holders if len(each) == 1}
        recur = 2 * sum(len(each) > 1 for each in holders) >= len(holders)
        fits = not recur and all(self._may_be(folder, place) for place in places)
        return _ANYWHERE if fits else None, 0

    def _may_be(self, written: Folder, place: Folder) -> bool:
        """Whether two paths that end differently could be one folder, on two machines."""
        if not written or not place:
            return True
        ours, theirs = place[-1], written[-1]
        numbered_alike = re.sub(r"\d+", "0", ours) == re.sub(r"\d+", "0", theirs)
        if numbered_alike or (_SPLIT.fullmatch(ours) and _SPLIT.fullmatch(theirs)):
            return ours == theirs  # `day1` is not `day2`, and `train` is not `val`
        if len(place) <= len(self.root) or theirs in _CONTAINERS:
            return True
        renamed = written[0] == _ELSEWHERE or ours in _CONTAINERS
        return renamed and theirs not in self.folder_names

    def _fullest(self, places: list[Folder], files: set[str]) -> Folder | None:
        """The one of `places` that holds every one of `files` that any of them does."""
        if len(places) <= 1:
            return next(iter(places), None)
        sample = sorted(files)[:: 1 + len(files) // _NAMES_TRIED]
        counts = Counter({place: self._count(place, sample) for place in places})
        held = sum(any(file in self.files[place] for place in places) for file in sample)
        (best, most), (_, next_most) = counts.most_common(2)
        return best if held == most > next_most else None


_ANYWHERE: Folder = ("", "anywhere")
"""The place of files whose names each occur just once in the whole pool."""


def _translated(folder: Folder, starts: dict[Folder, Folder]) -> Folder | None:
    """Where `folder` must be, if the start of its path is already known."""
    least = int(folder[:1] == (_ELSEWHERE,))
    for length in range(len(folder), least - 1, -1):
        if (place := starts.get(folder[:length])) is not None:
            return place + folder[length:]
    return None
