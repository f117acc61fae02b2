"""The one owner of "may this path be written".

sos-ray replaces or deletes a file only where a receipt shows that it wrote exactly those bytes.
Receipts are small files under `.sos-ray/`, beside the output. Each is written before the files
that it covers and never changes, so neither a crash nor an overlapping job disowns a file.
"""

import hashlib
import logging
import os
import posixpath
import re
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Self

import msgspec

from sos_ray.errors import InputError
from sos_ray.storage import Location, Place

log = logging.getLogger(__name__)

RECEIPTS = ".sos-ray"

_RECEIPT_NAME = re.compile(r"[0-9a-f]{32}\.json")
_FILES_PER_RECEIPT = 500
_BYTES_PER_RECEIPT = 1 << 26
_TEXT_SUFFIXES = (".json", ".txt", ".yaml", ".html", ".md", ".svg")

Recogniser = Callable[[Location], bool]
"""Whether a file from before receipts is laid out as sos-ray wrote it. See `unreceipted`."""


class Output:
    """The files that one kind of result keeps in a folder. Names are relative to that folder.

    `check` the names before the work, and `write` them within a `with` block.
    """

    def __init__(self, folder: Location, kind: str, recognise: Recogniser | None = None) -> None:
        self.folder, self._receipts = folder, folder / RECEIPTS / kind
        self._receipts.require_folders_above()
        self._old_receipts, self._digests = self._read_receipts()
        self._recognise = None if self._old_receipts else recognise
        self._recognised: dict[str, str] = {}
        self._checked: dict[str, object] = {}  # each file's version when it was found to be ours
        self._found: dict[str, str] = {}  # and its digest then
        self._new_receipts: list[str] = []
        self._written: dict[str, str] = {}
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._flush()
            self._join_receipts()

    def _read_receipts(self) -> tuple[list[str], dict[str, set[str]]]:
        names = [f.name for f in self._receipts.files() if _RECEIPT_NAME.fullmatch(f.name)]
        digests = defaultdict(set)
        for name in names:
            # One that has gone was joined by another job, and a damaged one shows nothing.
            with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
                data = (self._receipts / name).read()
                for file, digest in msgspec.json.decode(data, type=dict[str, str]).items():
                    digests[file].add(digest)
        return names, digests

    def _add_receipt(self, digests: dict[str, str]) -> None:
        name = f"{uuid.uuid4().hex}.json"
        (self._receipts / name).write(msgspec.json.encode(digests))
        self._new_receipts.append(name)

    def is_free(self, name: str) -> bool:
        """Whether nothing is there, or only what sos-ray wrote and nobody has edited."""
        file = self.folder / name
        version = file.version()
        if version is None or self._checked.get(name) == version:
            return True
        if not file.is_file() or (file.is_local and os.path.islink(file.path)):
            return False
        digest = file.sha256()
        if digest not in self._digests.get(name, ()):
            if name in self._checked or name in self._digests:  # another job may have written it
                self._digests[name] |= self._read_receipts()[1][name]
            elif self._recognise and self._recognise(file):
                self._digests[name].add(digest)
                self._recognised[name] = digest
        if digest in self._digests.get(name, ()):
            self._checked[name], self._found[name] = version, digest
            return True
        return False

    def check_folders(self, names: Iterable[str]) -> None:
        """Refuse where a file stands in place of one of these names' folders."""
        for name in {posixpath.dirname(name): name for name in names}.values():
            (self.folder / name).require_folders_above()

    def check(self, names: Iterable[str]) -> Self:
        """Refuse unless each of these may be written."""
        self.check_folders(names := list(names))
        for name in names:
            if not self.is_free(name):
                file = self.folder / name
                cause = (
                    "has been changed since sos-ray wrote it"
                    if self._digests.get(name)
                    else "exists, and nothing shows that it is sos-ray's own, unedited output"
                )
                raise InputError(f"{file} {cause}. Move it away, or choose another --out")
            self._checked.setdefault(name, None)
        return self

    def vouch_for(self, name: str, digest: str) -> None:
        """Take another record of ours as the receipt of a file that has none."""
        if not self._old_receipts:
            self._add_receipt({name: digest})

    def write(self, name: str, data: bytes) -> None:
        """Many small files share a receipt, so this one may appear only when the block ends."""
        self._waiting[name] = data
        self._waiting_bytes += len(data)
        if len(self._waiting) >= _FILES_PER_RECEIPT or self._waiting_bytes >= _BYTES_PER_RECEIPT:
            self._flush()

    def _flush(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if waiting:
            self._record({name: hashlib.sha256(data).hexdigest() for name, data in waiting.items()})
        for name, data in waiting.items():
            (self.folder / name).write(data)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """A file to stream. It appears whole when the block ends, or not at all."""
        with (self.folder / name).writing() as file:
            yield file
            file.seek(0)
            self._record({name: hashlib.file_digest(file, "sha256").hexdigest()})  # type: ignore[call-overload]

    def _record(self, digests: dict[str, str]) -> None:
        """The last step before these files are put in place."""
        self.check(digests)
        self._adopt_recognised()
        self._add_receipt(digests)
        self._written |= digests

    def _adopt_recognised(self) -> None:
        """A layout does not show every edit that a text editor can make, so copies are kept."""
        recognised, self._recognised = self._recognised, {}
        if texts := [name for name in recognised if name.endswith(_TEXT_SUFFIXES)]:
            copies = self._receipts / f"replaced-{uuid.uuid4().hex[:8]}.zip"
            with copies.writing() as file, zipfile.ZipFile(file, "w") as archive:
                for name in texts:
                    archive.writestr(name, (self.folder / name).read())
            log.info("The earlier output had no receipt, so a copy of it is kept in %s", copies)
        if recognised:
            self._add_receipt(recognised)

    def delete_others(
        self, candidates: Iterable[str] = (), keep: Callable[[str], bool] = lambda name: False
    ) -> None:
        """Delete what earlier results left that this one has not written, unless it was edited.

        `candidates` are further names, which may be from before receipts. `keep` spares a name.
        """
        self._flush()
        others = {*self._digests, *candidates} - self._written.keys()
        others = {name for name in others if not keep(name) and "../" not in name}
        stale = list(filter(self.is_free, others))
        self._adopt_recognised()
        for name in stale:
            (self.folder / name).delete()
        for name in others:
            self._digests.pop(name, None)

    def _join_receipts(self) -> None:
        """Leave one receipt in place of those that this job has read or written."""
        if not self._written:
            return
        superseded = list(self._old_receipts)
        untouched = {
            name: self._found[name]
            for name in self._digests.keys() - self._written.keys()
            if self.is_free(name) and name in self._found
        }
        if untouched or len(self._new_receipts) > 1:
            superseded += self._new_receipts
            self._add_receipt(untouched | self._written)
        for name in superseded:
            (self._receipts / name).delete()


class OutputFile:
    """A result that is one file. Making this refuses a path that may not be written."""

    def __init__(
        self,
        out: Place,
        *inputs: Place | None,
        annotations: Iterable[Place | None] = (),
        recognise: Recogniser | None = None,
    ) -> None:
        """Nothing is written within `inputs`. A folder of `annotations` may take a new file."""
        self.location = target = _reachable(out)
        if target.is_folder():
            raise InputError(f"{target} is a folder: name a file to write")
        around = (Location.of(each) for each in annotations if each is not None)
        files = [each for each in around if target.within(each) and not each.is_folder()]
        for source in (*inputs, *files):
            if source is not None and target.within(Location.of(source)):
                raise InputError(
                    f"writing {target} would overwrite an input: choose another output"
                )
        real = Location.of(os.path.realpath(target.path)) if target.is_local else target
        self._name = real.name
        self._output = _single(real, recognise).check([real.name])

    def __str__(self) -> str:
        return str(self.location)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with self._output, self._output.writing(self._name) as file:
            yield file

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    @staticmethod
    def vouch_for(file: Location, digest: str) -> None:
        """See `Output.vouch_for`."""
        _single(file).vouch_for(file.name, digest)


def _single(file: Location, recognise: Recogniser | None = None) -> Output:
    return Output(file.parent, f"files/{file.name}", recognise)


def _reachable(out: Place) -> Location:
    target = Location.of(out)
    target.require_folders_above()
    target.reach()
    if target.is_local and "/runtime_resources/working_dir_files/" in target.path:
        raise InputError(
            f"{out} is in the job's working folder, which Ray deletes: use a full path or a URI"
        )
    return target


def output_folder(out: Place) -> Location:
    """Where a stage may keep an `Output`, or a run."""
    target = _reachable(out)
    if target.version() is not None and not target.is_folder():
        raise InputError(f"{target} is a file: name a folder to write")
    return target
