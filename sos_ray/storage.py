"""Files and folders, on a disk or behind a URI that pyarrow or fsspec serves."""

import hashlib
import os
import posixpath
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, quote, urlsplit

import tenacity
from pyarrow import ArrowInvalid, NativeFile
from pyarrow import fs as arrow_fs

from sos_ray.errors import InputError

PATIENCE_SECONDS = 120
"""How long a remote store may be away, in the middle of a job, before the job stops."""

_PUBLIC_OPTIONS = {"region", "scheme", "endpoint_override", "allow_bucket_creation"}
_BUFFER_BYTES = 1 << 20
_OBJECT_STORES = ("s3", "gcs", "abfs")  # they have no folders to make
# What S3, Google Cloud Storage and Azure answer for an object that is forbidden or archived.
# For S3's InvalidObjectState, pyarrow gives a bare number and the message, or "access denied".
_REFUSED = re.compile(
    "ACCESS_DENIED|HTTP status 403|PERMISSION_DENIED|AuthorizationPermissionMismatch"
    "|not valid for the object's (storage class|access tier)|InvalidObjectState|BlobArchived"
)

STAGED_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
"""The name of a file that is still being written."""


@dataclass(frozen=True, slots=True)
class File:
    name: str  # relative to the listed folder, with forward slashes
    size: int
    modified_ns: int
    changed_ns: int = 0  # on a local disk: a time that no copy or archive can set
    problem: str | None = None  # why it cannot be read, where the listing shows that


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
    return isinstance(error, OSError) and not isinstance(error, lasting) and not refusal(error)


def refusal(error: OSError) -> str | None:
    """Why a store that works will not hand over this one file, if that is what `error` says."""
    if _REFUSED.search(str(error)):
        return "the store refuses the file: there is no permission to read it, or it is archived"
    return "no permission to read the file" if isinstance(error, PermissionError) else None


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

    def _patiently[**P, T](self, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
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
            # A store that is away may come back, so that is no fault of the input.
            kind = InputError if self.is_local or refusal(error) else OSError
            raise kind(f"{self} cannot be reached: {error}") from error

    def _type(self) -> arrow_fs.FileType:
        filesystem, path = self.arrow()
        return self._patiently(filesystem.get_file_info, path).type

    def is_file(self) -> bool:
        return self._type() == arrow_fs.FileType.File

    def is_folder(self) -> bool:
        return self._type() == arrow_fs.FileType.Directory

    def version(self) -> tuple[int, ...] | None:
        """It changes whenever the file does. None where nothing is there, not even a link."""
        if self.is_local:
            with suppress(FileNotFoundError, NotADirectoryError):
                found = os.lstat(self.path)
                return found.st_size, found.st_mtime_ns, found.st_ctime_ns
            return None
        filesystem, path = self.arrow()
        info = self._patiently(filesystem.get_file_info, path)
        return None if info.type == arrow_fs.FileType.NotFound else (info.size, info.mtime_ns)

    def require_folders_above(self) -> None:
        """Refuse a path on the local disk that leads through a file."""
        above = self.parent
        while self.is_local and not os.path.isdir(above.path):
            if os.path.lexists(above.path):
                raise InputError(f"{above} is a file, where {self} needs a folder")
            above = above.parent

    def files(self, wanted: Callable[[str], bool] = bool) -> Iterator[File]:
        """Every file under this folder, at any depth. A missing folder has none.

        `wanted` is asked about each part of a path, and what it refuses is not looked into.
        """
        if self.is_local:
            yield from _walk(self.path, "", (), wanted)
            return
        filesystem, path = self.arrow()
        selector = arrow_fs.FileSelector(path, allow_not_found=True, recursive=True)
        for info in self._patiently(filesystem.get_file_info, selector):
            if info.is_file:
                name = info.path.lstrip("/").removeprefix(path.lstrip("/")).lstrip("/")
                if all(map(wanted, name.split("/"))):
                    yield File(name, info.size, info.mtime_ns or 0)

    def read_with[T](self, reader: Callable[[NativeFile], T]) -> T:
        """Call `reader` on the open file, which can seek."""
        filesystem, path = self.arrow()

        def attempt() -> T:
            with filesystem.open_input_file(path) as file:
                return reader(file)

        return self._patiently(attempt)

    def read(self) -> bytes:
        return self.read_with(NativeFile.read)

    def sha256(self) -> str:
        return self.read_with(lambda file: hashlib.file_digest(file, "sha256").hexdigest())

    def require_file(self) -> None:
        self.reach()
        if not self.is_file():
            raise InputError(f"{self} is not a file")

    def read_input(self) -> bytes:
        """Read a file that the user named."""
        self.require_file()
        try:
            return self.read()
        except OSError as error:
            if cause := refusal(error):
                raise InputError(f"{self}: {cause}") from error
            raise

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A file to write. It appears whole when the block ends, or not at all."""
        staged = self.parent / f".{uuid.uuid4().hex}.partial"
        try:
            if self.is_local:
                os.makedirs(self.parent.path, exist_ok=True)
                with open(staged.path, "w+b", _BUFFER_BYTES) as file:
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
        if filesystem.type_name not in _OBJECT_STORES:
            filesystem.create_dir(posixpath.dirname(path))
        source.seek(0)
        with filesystem.open_output_stream(temporary, compression=None) as target:
            shutil.copyfileobj(source, target, 1 << 23)
        try:
            filesystem.move(temporary, path)
        except NotImplementedError:  # Azure, without a hierarchical namespace
            filesystem.copy_file(temporary, path)
            filesystem.delete_file(temporary)

    def write(self, data: Any) -> None:
        """Write bytes, or any other buffer."""
        with self.writing() as file:
            file.write(data)

    def delete(self) -> None:
        """Remove this file, if it is there."""
        filesystem, path = self.arrow()
        with suppress(FileNotFoundError):
            self._patiently(filesystem.delete_file, path)

    def delete_folder(self) -> None:
        """Remove this folder, if it is there, and all that it holds."""
        filesystem, path = self.arrow()
        with suppress(FileNotFoundError):
            self._patiently(filesystem.delete_dir, path)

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


def _walk(
    folder: str, prefix: str, above: tuple[str, ...], wanted: Callable[[str], bool]
) -> Iterator[File]:
    """Links are followed, unless they lead back up. pyarrow's listing would hold the whole tree."""
    real = os.path.join(os.path.realpath(folder), "")
    if any(each.startswith(real) for each in above) or not os.path.isdir(real):
        return
    try:
        entries = os.scandir(folder)
    except PermissionError:
        if not prefix:
            raise
        yield File(prefix, 0, 0, problem="no permission to list this folder")
        return
    with entries:
        for entry in filter(lambda entry: wanted(entry.name), entries):
            name = prefix + entry.name
            try:
                found = entry.stat()
            except OSError as error:
                if isinstance(error, FileNotFoundError) and not entry.is_symlink():
                    continue  # it has just been deleted
                yield File(name, 0, 0, problem=f"it cannot be opened: {error.strerror}")
                continue
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(entry.path, f"{name}/", (*above, real), wanted)
            else:
                problem = None if stat.S_ISREG(found.st_mode) else "it is a pipe or a device"
                yield File(name, found.st_size, found.st_mtime_ns, found.st_ctime_ns, problem)
