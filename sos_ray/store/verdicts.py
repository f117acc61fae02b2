"""What a person has decided about a run's masks. See docs/formats.md.

Each action is a file of its own that never changes, so two tabs or two programs cannot overwrite
each other. A verdict holds its mask's pixels, so it needs nothing of the run to be obeyed.
"""

import os
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from sos_ray import masks
from sos_ray.formats import jsonio
from sos_ray.formats.classes import name_key
from sos_ray.storage import Location
from sos_ray.store.shards import Head

FORMAT_VERSION = 1

_FILE_NAME = re.compile(r"[0-9]{20}-[0-9a-f]{8}\.json")
_READERS = 16

Ruling = Literal["right", "wrong", "stray", "spared"]
"""A stray is not of the class that its verdict names. A spared mask was left as it was, in an
image where the person changed others."""


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    mask: int  # its id
    ruling: Ruling
    counts: str  # COCO's RLE
    class_name: str | None = None
    score: float = 1.0
    drawn: Literal["outline", "box"] | None = None  # by the person, where no mask was

    @property
    def stands(self) -> bool:
        """Whether it goes into the merged file."""
        return self.ruling in ("right", "spared")


class Sheet(msgspec.Struct, frozen=True, omit_defaults=True):
    """Verdicts on one image, the newest last."""

    image: str
    sha256: str | None
    size: tuple[int, int]
    verdicts: tuple[Verdict, ...] = ()
    finished: bool | None = None  # that it has no further object

    @staticmethod
    def blank(image: str, head: Head) -> "Sheet":
        return Sheet(image, head.sha256, (head.width or 0, head.height or 0))

    def rles(self, verdicts: Iterable[Verdict]) -> list[masks.Rle]:
        return [{"size": [self.size[1], self.size[0]], "counts": each.counts} for each in verdicts]

    def followed_by(self, later: "Sheet") -> "Sheet":
        """The later verdict on a mask counts, but that it was spared overrules nothing."""
        verdicts = {each.mask: each for each in self.verdicts}
        for each in later.verdicts:
            if each.ruling != "spared" or each.mask not in verdicts:
                verdicts.pop(each.mask, None)
                verdicts[each.mask] = each
        finished = self.finished if later.finished is None else later.finished
        return replace(later, verdicts=tuple(verdicts.values()), finished=finished)

    def renamed(self, names: Mapping[str, str]) -> "Sheet":
        """`names` holds the new ones, by the `name_key` of the old."""
        verdicts = (
            replace(each, class_name=new)
            if each.class_name
            and (new := names.get(name_key(each.class_name), each.class_name)) != each.class_name
            else each
            for each in self.verdicts
        )
        return replace(self, verdicts=tuple(verdicts))


class Action(msgspec.Struct, frozen=True, omit_defaults=True):
    format_version: int
    sheets: tuple[Sheet, ...] = ()
    renames: tuple[str, str] | None = None  # a class, and its new name
    undoes: str | None = None  # the name of an earlier action


@dataclass(frozen=True)
class Decisions:
    """What all actions come to."""

    sheets: dict[str, Sheet] = field(default_factory=dict)  # by name in the pool, the newest last
    new_names: dict[str, str] = field(default_factory=dict)  # by the `name_key` of the old
    unplaced: int = 0  # verdicts on images that have changed, or are not labeled now
    order: tuple[str, ...] = ()  # the `name_key` of each class, in the order of first use

    def class_names(self) -> list[str]:
        verdicts = (each for sheet in self.sheets.values() for each in sheet.verdicts)
        names = {each.class_name for each in verdicts if each.stands and each.class_name}
        return sorted(sorted(names), key=lambda name: self.order.index(name_key(name)))


class Verdicts:
    """The folder of actions. It is not safe to share among threads."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._actions: dict[str, Action] = {}

    def names(self) -> list[str]:
        """Of the actions that are stored now, the oldest first."""
        return sorted(each.name for each in self.folder.files() if _FILE_NAME.fullmatch(each.name))

    def actions(self) -> dict[str, Action]:
        """By name, the oldest first. Each file is read once."""

        def read(name: str) -> Action:
            return jsonio.read_versioned(self.folder / name, Action, FORMAT_VERSION, {})

        new = [name for name in self.names() if name not in self._actions]
        with ThreadPoolExecutor(_READERS) as readers:
            self._actions |= zip(new, readers.map(read, new), strict=True)
        return dict(sorted(self._actions.items()))

    def add(
        self,
        sheets: Iterable[Sheet] = (),
        renames: tuple[str, str] | None = None,
        undoes: str | None = None,
    ) -> str:
        """Returns the action's name, once it is on the disk."""
        action = Action(FORMAT_VERSION, tuple(sheets), renames, undoes)
        # After every action that is known, even where the clock has been set back.
        moment = max(time.time_ns(), int(max(self._actions, default="0")[:20]) + 1)
        name = f"{moment:020d}-{uuid.uuid4().hex[:8]}.json"
        (self.folder / name).write(msgspec.json.encode(action))
        if self.folder.is_local:  # or a power cut could lose the file's name
            os.fsync(descriptor := os.open(self.folder.path, os.O_RDONLY))
            os.close(descriptor)
        self._actions[name] = action
        return name

    def take_in(self, other: "Verdicts") -> None:
        """Copy the actions that only `other` has."""
        for name in set(other.names()) - set(self.names()):
            (self.folder / name).write((other.folder / name).read())


def decided(actions: Mapping[str, Action], labeled: Mapping[str, Head]) -> Decisions:
    """The verdicts that hold for the images as they are `labeled` now."""
    undone = {each.undoes for each in actions.values()}
    places = _Places(labeled)
    sheets, new_names, unplaced = dict[str, Sheet](), dict[str, str](), 0
    used: dict[str | None, None] = {}
    for action in (each for name, each in actions.items() if name not in undone):
        for sheet in action.sheets:
            used |= dict.fromkeys(each.class_name for each in sheet.verdicts)
            if (name := places.of(sheet)) is None:
                unplaced += len(sheet.verdicts)
            else:
                earlier = sheets.pop(name, None)
                sheets[name] = earlier.followed_by(sheet) if earlier else sheet
        if action.renames:
            old, new = name_key(action.renames[0]), action.renames[1]
            new_names = {old: new} | {
                key: new if name_key(each) == old else each for key, each in new_names.items()
            }
            used = dict.fromkeys(new if name_key(each) == old else each for each in used if each)
            sheets = {name: each.renamed({old: new}) for name, each in sheets.items()}
    placed = {name: replace(each, image=name) for name, each in sheets.items()}
    return Decisions(placed, new_names, unplaced, tuple(name_key(each) for each in used if each))


class _Places:
    """Finds a sheet's image by its name, or by its bytes if it has been moved."""

    def __init__(self, labeled: Mapping[str, Head]) -> None:
        self.labeled = labeled
        self._by_digest: dict[str | None, str] | None = None

    def of(self, sheet: Sheet) -> str | None:
        if self._fits(sheet, sheet.image):
            return sheet.image
        if self._by_digest is None:
            self._by_digest = {each.sha256: name for name, each in self.labeled.items()}
        name = self._by_digest.get(sheet.sha256, "")
        return name if self._fits(sheet, name) else None

    def _fits(self, sheet: Sheet, name: str) -> bool:
        head = self.labeled.get(name)
        return bool(head and (head.sha256, head.width, head.height) == (sheet.sha256, *sheet.size))
