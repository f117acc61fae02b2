"""JSON in and out."""

import codecs
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any, Protocol

import msgspec

from sos_ray.errors import InputError
from sos_ray.storage import Location


class Writable(Protocol):
    def writing(self) -> AbstractContextManager[IO[bytes]]: ...


def read_text(file: Location) -> memoryview:
    """A user's JSON file, after its byte-order mark if it has one."""
    data = file.read_input()
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        place = _place(data, error.start)
        raise InputError(f"{file} is not in UTF-8, {place}: save it as UTF-8") from error
    return memoryview(data)[len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0 :]


def parse(text: Any, kind: Any, source: object) -> Any:
    """Decode `text` as `kind`. Numbers may be written as strings. Errors name `source`."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be read") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error)
        if (offset := re.search(r" \(byte (\d+)\)", cause)) and not isinstance(text, str):
            cause = f"{cause[: offset.start()]}, {_place(bytes(text), int(offset[1]))}"
        raise InputError(f"{source} is not complete, valid JSON: {cause}") from error


def _place(data: bytes, offset: int) -> str:
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    near = data[max(0, offset - 16) : offset + 12].decode(errors="replace")
    return f"at line {line}, column {column}, near `{' '.join(near.split())}`"


def read(file: Location, kind: Any = Any) -> Any:
    return parse(read_text(file), kind, file)


class _Versioned(msgspec.Struct):
    format_version: int


Migrations = Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]
"""For each earlier format version, what turns its document into the next version's."""


def parse_versioned(
    text: Any, kind: Any, version: int, source: object, migrations: Migrations | None = None
) -> Any:
    """Decode one of our own documents, unless a later release wrote it."""
    if (found := parse(text, _Versioned, source).format_version) > version:
        raise InputError(f"{source} has format version {found}: upgrade sos-ray to read it")
    for earlier, migrate in sorted((migrations or {}).items()):
        if found <= earlier:
            try:
                text = msgspec.json.encode(migrate(parse(text, dict[str, Any], source)))
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{source} is not whole: {error!r}") from error
    return parse(text, kind, source)


def read_versioned(file: Location, kind: Any, version: int, migrations: Migrations) -> Any:
    return parse_versioned(read_text(file), kind, version, file, migrations)


def document(value: Any) -> bytes:
    """A small document, indented for people."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def ascii_json(value: Any) -> bytes:
    """Escaped to ASCII, because pycocotools reads files in the machine's own encoding."""
    data = msgspec.json.encode(value)
    if data.isascii():
        return data
    return json.dumps(msgspec.json.decode(data)).encode()


def write_list(file: IO[bytes], items: Iterable[Any]) -> int:
    """Stream a JSON array into an open file. Returns its length."""
    length = 0
    file.write(b"[")
    for item in items:
        file.write(b",\n" + ascii_json(item) if length else ascii_json(item))
        length += 1
    file.write(b"]")
    return length


def write_object(out: Writable, values: Mapping[str, Any], lists: Mapping[str, Iterable]) -> None:
    """An object of `values`, then of `lists`, which are streamed one after another."""
    with out.writing() as file:
        file.write(ascii_json(dict(values))[:-1])
        for index, (key, items) in enumerate(lists.items()):
            file.write((b",\n" if values or index else b"") + ascii_json(key) + b":")
            write_list(file, items)
        file.write(b"}\n")


def stable_id(name: str) -> int:
    """An id that depends on the name alone. It stays under 2^53, which any JSON reader keeps."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % (2**53 - 1) + 1


def fingerprint(*values: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:20]
