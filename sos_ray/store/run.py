"""The stored run: a manifest, the pool as last listed, and the rows. See docs/formats.md."""

from dataclasses import dataclass, field

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats import jsonio
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location, Place
from sos_ray.store.manifest import FORMAT_VERSION, Manifest
from sos_ray.store.shards import Head, Shards
from sos_ray.store.verdicts import Verdicts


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
        self.manifest = Manifest.read(file)
        values = self.manifest.values
        if not values.keys() >= {"preset", "segmenter", "ranking.enabled"}:
            raise InputError(f"{file} is not the manifest of a run")
        self.shards = Shards(self.folder / "labels", values["segmenter"], values["ranking.enabled"])
        self.rankers = self.folder / "rankers"
        self.verdicts = Verdicts(self.folder / "verdicts")
        # For a run that stands for a file of results: that file, and its image ids that are text.
        self.made_from: list[Location] = []
        self.text_ids: dict[int, str] = {}
        self.class_names: list[str | None] = []  # that a detector gave its masks

    @staticmethod
    def start(folder: Location, manifest: Manifest) -> "Run":
        """Open the run in `folder`, or begin one. Refuses rows that were made in another way."""
        file = folder / "manifest.json"
        if file.is_file():
            run = Run(folder)
            if not run.shards.is_empty() or run.manifest == manifest:
                run.require(manifest)
                if run.manifest.format_version == FORMAT_VERSION:
                    return run
                # First of all, so that an earlier release refuses the shards that it cannot read.
                changes = {"format_version": FORMAT_VERSION, "sam2": manifest.sam2}
                manifest = msgspec.structs.replace(run.manifest, **changes)
        elif (folder / "pool.json").is_file() or any((folder / "labels").files()):
            if file.is_file():  # another process has just begun it
                return Run.start(folder, manifest)
            raise InputError(f"{folder} has pool.json or labels/, but no manifest.json")
        file.write(jsonio.document(manifest))
        return Run(folder)

    def require(self, manifest: Manifest) -> None:
        """Refuse to go on unless the stored manifest, as it is now, means the same labels."""
        if differences := Manifest.read(self.folder / "manifest.json").differences(manifest):
            raise InputError(
                f"{self.folder} is labeled with other settings: {', '.join(differences)}. "
                "Use the same settings, or another --out"
            )

    @property
    def title(self) -> Location:
        """What the user knows it as."""
        return next(iter(self.made_from), self.folder)

    def progress(self) -> Progress:
        return Progress.of(self.listing().entries, self.shards.heads())

    def parts(self) -> list[Location]:
        """The files and folders that make up the run."""
        files = self.folder / "manifest.json", self.folder / "pool.json"
        return [*files, self.shards.folder, self.rankers, self.verdicts.folder, *self.made_from]

    def listing(self) -> Listing:
        file = self.folder / "pool.json"
        return jsonio.read(file, Listing) if file.is_file() else Listing("", None, [])

    def save_listing(self, listing: Listing) -> None:
        (self.folder / "pool.json").write(msgspec.json.encode(listing))
