"""Files and folders, on a disk or behind a URI that pyarrow or fsspec serves."""

import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

import tenacity
from pyarrow import ArrowInvalid, NativeFile
from pyarrow import fs as arrow_fs

from sos_ray.errors import InputError

PATIENCE_SECONDS = 120
"""How long a remote store may be away, in the middle of a job, before the job stops."""

_PUBLIC_OPTIONS = {"region", "scheme", "endpoint_override", "allow_bucket_creation"}

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class File:
    name: str  # relative to the listed folder, with forward slashes
    size: int
    modified_ns: int


@cache
def _filesystem(uri: str) -> tuple[arrow_fs.FileSystem, str]:
    try:
        return arrow_fs.FileSystem.from_uri(uri)
    except ArrowInvalid:
        import fsspec

        try:
            filesystem, path = fsspec.url_to_fs(uri)
        except (ValueError, ImportError) as error:
            raise InputError(f"{uri} cannot be opened: {error}") from error
        return arrow_fs.PyFileSystem(arrow_fs.FSSpecHandler(filesystem)), path


def _may_pass(error: BaseException) -> bool:
    lasting = FileNotFoundError | PermissionError | IsADirectoryError | NotADirectoryError
    denied = "ACCESS_DENIED" in str(error)
    return isinstance(error, OSError) and not isinstance(error, lasting) and not denied


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds no connection and no credential, so it can be sent and logged."""

    root: str  # the URI of its bucket or host; empty on the local disk
    path: str

    @staticmethod
    def of(place: "Place") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place).removeprefix("file://")
        if "://" not in text:
            return Location("", os.path.abspath(os.path.expanduser(text)))
        uri = urlsplit(text, allow_fragments=False)
        # A secret key may hold a slash, which ends the host early and leaves no number as its port.
        port = uri.netloc.rpartition("]")[2].partition(":")[2]
        if (port and not port.isdigit()) or dict(parse_qsl(uri.query)).keys() - _PUBLIC_OPTIONS:
            raise InputError(
                f"a {uri.scheme}:// address holds credentials or an unknown option. Put credentials"
                f" in the environment. The options are {', '.join(sorted(_PUBLIC_OPTIONS))}"
            )
        query = f"?{uri.query}" if uri.query else ""
        return Location(f"{uri.scheme}://{quote(uri.netloc, '@:[]')}{query}", uri.path.rstrip("/"))

    def __str__(self) -> str:
        host, mark, query = self.root.partition("?")
        return host + self.path + mark + query

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.root, posixpath.dirname(self.path))

    def within(self, other: "Location") -> bool:
        """Whether this is `other`, or lies under it. Links on the local disk are followed."""
        resolve = os.path.realpath if self.is_local else posixpath.normpath
        mine, theirs = (resolve(place.path or "/").rstrip("/") + "/" for place in (self, other))
        return self.root == other.root and mine.startswith(theirs)

    def arrow(self) -> tuple[arrow_fs.FileSystem, str]:
        """The pyarrow file system, and the path within it."""
        if self.is_local:
            return arrow_fs.LocalFileSystem(), self.path
        filesystem, prefix = _filesystem(self.root)
        return filesystem, prefix.rstrip("/") + self.path

    def _patiently(self, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if self.is_local:
            return action(*args, **kwargs)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
            wait=tenacity.wait_exponential(0.5, max=5),
            reraise=True,
        )(action, *args, **kwargs)

    def reach(self) -> None:
        """Fail at once where the store does not answer. Every other call waits for its return."""
        try:
            filesystem, path = self.arrow()
            filesystem.get_file_info(path)
        except OSError as error:
            raise InputError(f"{self} cannot be reached: {error}") from error

    def _type(self) -> arrow_fs.FileType:
        filesystem, path = self.arrow()
        return self._patiently(filesystem.get_file_info, path).type

    def is_file(self) -> bool:
        return self._type() == arrow_fs.FileType.File

    def is_folder(self) -> bool:
        return self._type() == arrow_fs.FileType.Directory

    def files(self) -> Iterator[File]:
        """Every file under this folder, at any depth. A missing folder has none."""
        if self.is_local:
            yield from _walk(self.path, "", ())
            return
        filesystem, path = self.arrow()
        selector = arrow_fs.FileSelector(path, allow_not_found=True, recursive=True)
        for info in self._patiently(filesystem.get_file_info, selector):
            if info.is_file:
                name = info.path.lstrip("/").removeprefix(path.lstrip("/")).lstrip("/")
                yield File(name, info.size, info.mtime_ns or 0)

    def read_with(self, reader: Callable[[NativeFile], T]) -> T:
        """Call `reader` on the open file, which can seek."""
        filesystem, path = self.arrow()

        def attempt() -> T:
            with filesystem.open_input_file(path) as file:
                return reader(file)

        return self._patiently(attempt)

    def read(self) -> bytes:
        return self.read_with(NativeFile.read)

    def read_input(self) -> bytes:
        """Read a file that the user named."""
        self.reach()
        if not self.is_file():
            raise InputError(f"{self} is not a file")
        return self.read()

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A file to write. It appears whole when the block ends, or not at all."""
        staged = self.parent / f".{uuid.uuid4().hex}.partial"
        try:
            if self.is_local:
                os.makedirs(self.parent.path, exist_ok=True)
                with open(staged.path, "wb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(staged.path, self.path)
            else:
                with tempfile.TemporaryFile() as spool:
                    yield spool
                    self._patiently(self._upload, spool, staged)
        except OSError as error:
            raise OSError(error.errno, f"{self} was not written: {error}") from error
        finally:
            if self.is_local:
                with suppress(OSError):
                    os.unlink(staged.path)

    def _upload(self, source: IO[bytes], staged: "Location") -> None:
        # Closing a stream publishes whatever it has got, even after an error: hence the move.
        (filesystem, path), (_, temporary) = self.arrow(), staged.arrow()
        if filesystem.type_name not in ("s3", "gcs"):
            filesystem.create_dir(posixpath.dirname(path))
        source.seek(0)
        with filesystem.open_output_stream(temporary, compression=None) as target:
            shutil.copyfileobj(source, target, 1 << 23)
        filesystem.move(temporary, path)

    def write(self, data: Any) -> None:
        """Write bytes, or any other buffer."""
        with self.writing() as file:
            file.write(data)

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        filesystem, path = self.arrow()
        with suppress(FileNotFoundError):
            remove = filesystem.delete_dir if self.is_folder() else filesystem.delete_file
            self._patiently(remove, path)

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        """A path to this file, for a library that reads nothing else."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, self.name)
            path.write_bytes(self.read())
            yield path


Place = str | os.PathLike[str] | Location


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[File]:
    """Links are followed, except around a loop. pyarrow's listing would hold the whole tree."""
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(real):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
                continue
            try:
                stat = entry.stat()
            except FileNotFoundError:  # a broken link, or a file that has just been deleted
                if not entry.is_symlink():
                    continue
                stat = entry.stat(follow_symlinks=False)
            yield File(prefix + entry.name, stat.st_size, stat.st_mtime_ns)


def _output(out: Place) -> Location:
    target = Location.of(out)
    target.reach()
    if target.is_local and "/runtime_resources/working_dir_files/" in target.path:
        raise InputError(
            f"{out} is in the job's working folder, which Ray deletes: use a full path or a URI"
        )
    return target


def output_file(out: Place, *inputs: Place | None) -> Location:
    """Where a stage may write its result: no folder, and none of its inputs."""
    target = _output(out)
    if target.is_folder():
        raise InputError(f"{target} is a folder: name a file to write")
    for source in inputs:
        if source is not None and target.within(Location.of(source)):
            raise InputError(f"writing {target} would overwrite an input: choose another output")
    return target


def output_folder(out: Place) -> Location:
    """Where a stage may write its files."""
    target = _output(out)
    if target.is_file():
        raise InputError(f"{target} is a file: name a folder to write")
    return target
