"""The stored run: a manifest, the pool as last listed, and the rows. See docs/formats.md."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import jsonio
from sos_ray.formats.pool import Entry
from sos_ray.formats.shards import Head, Shards
from sos_ray.formats.storage import Location, Place

FORMAT_VERSION = 1


class Manifest(msgspec.Struct):
    format_version: int
    settings: dict[str, Any]  # those that change the result
    weights: dict[str, str]  # for each setting that names weights, their SHA-256

    def identity(self) -> dict[str, Any]:
        """What decides the labels: the weights themselves, and not what they were called."""
        return {
            key: value for key, value in self.settings.items() if key != "preset"
        } | self.weights


class Listing(msgspec.Struct):
    folder: str
    annotations: str | None
    entries: list[Entry]


@dataclass
class Progress:
    """The pool's images, each in one of three states."""

    labeled: dict[str, Head] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # the cause, by name
    pending: list[Entry] = field(default_factory=list)

    @staticmethod
    def of(entries: list[Entry], heads: dict[str, Head]) -> "Progress":
        progress = Progress()
        for entry in entries:
            head = heads.get(entry.name)
            if entry.problem:
                progress.failed[entry.name] = entry.problem
            elif head is None or head.stamp != entry.stamp:
                progress.pending.append(entry)
            elif head.error:
                progress.failed[entry.name] = head.error
            elif fits(head, entry):
                progress.labeled[entry.name] = head
            else:
                progress.pending.append(entry)
        return progress


def fits(head: Head, entry: Entry) -> bool:
    """Whether the row was labeled in the orientation that `entry` calls for."""
    return (head.width, head.height) == entry.size if entry.size else bool(head.upright)


class Run:
    def __init__(self, place: Place) -> None:
        """Open a run that exists."""
        self.folder = Location.of(place)
        self.folder.reach()
        file = self.folder / "manifest.json"
        if not (self.folder.is_folder() and file.is_file()):
            raise InputError(f"{self.folder} is not a run: it has no manifest.json")
        self.manifest: Manifest = jsonio.read_versioned(file, Manifest, FORMAT_VERSION)
        self.shards = Shards(self.folder / "labels")
        self.rankers = self.folder / "rankers"

    @staticmethod
    def start(folder: Location, manifest: Manifest) -> "Run":
        """Open the run in `folder`, or begin one. Refuses rows that were made in another way."""
        file = folder / "manifest.json"
        if file.is_file():
            run = Run(folder)
            if not run.shards.is_empty() or run.manifest == manifest:
                run.require(manifest)
                return run
        elif (folder / "pool.json").is_file() or any((folder / "labels").files()):
            if file.is_file():  # another process has just begun it
                return Run.start(folder, manifest)
            raise InputError(f"{folder} has pool.json or labels/, but no manifest.json")
        jsonio.write(file, manifest)
        return Run(folder)

    def require(self, manifest: Manifest) -> None:
        """Refuse to go on unless the stored manifest, as it is now, means the same labels."""
        stored = jsonio.parse((self.folder / "manifest.json").read(), Manifest, self.folder)
        theirs, ours = stored.identity(), manifest.identity()
        if changed := [key for key in ours if theirs.get(key) != ours[key]]:
            details = ", ".join(_difference(key, stored, manifest) for key in changed)
            raise InputError(
                f"{self.folder} is labeled with other settings: {details}. "
                "Use the same settings, or another --out"
            )

    def parts(self) -> list[Location]:
        """The files and folders that make up the run."""
        files = self.folder / "manifest.json", self.folder / "pool.json"
        return [*files, self.shards.folder, self.rankers]

    def listing(self) -> Listing:
        file = self.folder / "pool.json"
        return jsonio.read(file, Listing) if file.is_file() else Listing("", None, [])

    def save_listing(self, listing: Listing) -> None:
        (self.folder / "pool.json").write(msgspec.json.encode(listing))


def _difference(key: str, theirs: Manifest, ours: Manifest) -> str:
    before, now = theirs.settings.get(key), ours.settings.get(key)
    return f"{key} has other weights" if before == now else f"{key} was {before}, and is now {now}"
