"""JSON in and out."""

import codecs
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec

from sos_ray.errors import InputError
from sos_ray.formats.storage import Location


def read_text(file: Location) -> memoryview:
    """A user's JSON file, after its byte-order mark if it has one."""
    data = file.read_input()
    return memoryview(data)[len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0 :]


def parse(text: Any, kind: Any, source: object) -> Any:
    """Decode `text` as `kind`. Numbers may be written as strings. Errors name `source`."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{source} is not complete, valid JSON in UTF-8: {error}") from error


def read(file: Location, kind: Any = Any) -> Any:
    return parse(read_text(file), kind, file)


class _Versioned(msgspec.Struct):
    format_version: int


def parse_versioned(text: Any, kind: Any, version: int, source: object) -> Any:
    """Decode one of our own documents, unless a later release wrote it."""
    if (found := parse(text, _Versioned, source).format_version) > version:
        raise InputError(f"{source} has format version {found}: upgrade sos-ray to read it")
    return parse(text, kind, source)


def read_versioned(file: Location, kind: Any, version: int) -> Any:
    return parse_versioned(read_text(file), kind, version, file)


def write(file: Location, value: Any) -> None:
    """A small document, indented for people."""
    file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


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


def write_object(out: Location, values: Mapping[str, Any], lists: Mapping[str, Iterable]) -> None:
    """An object of `values`, then of `lists`, which are streamed one after another."""
    with out.writing() as file:
        file.write(ascii_json(dict(values))[:-1])
        for index, (key, items) in enumerate(lists.items()):
            file.write((b",\n" if values or index else b"") + ascii_json(key) + b":")
            write_list(file, items)
        file.write(b"}\n")


def fingerprint(*values: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:20]
