"""The actor that holds a model, and turns every image into a row, whatever goes wrong with it."""

import hashlib
import os
import pickle
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import msgspec
import pyarrow as pa
import ray
from PIL import Image

from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images
from sos_ray.formats.pool import Entry
from sos_ray.formats.shards import Row
from sos_ray.formats.storage import Location
from sos_ray.pipeline import resources

MAX_CRASHES = 3
_READERS = 8


class Model(Protocol):
    def prepare(self, image: Image.Image, name: str, /) -> Any:
        """The work on one image that may run in threads."""

    def process(self, batch: list[Any], /) -> list[Row]: ...


class Ledger:
    """Remembers what was begun and never ended. Beside the driver, it outlasts crashes."""

    def __init__(self) -> None:
        self.open: Counter[Any] = Counter()

    def begin(self, key: Any) -> int:
        """How many earlier attempts at `key` died."""
        self.open[key] += 1
        return self.open[key] - 1

    def end(self, key: Any) -> None:
        del self.open[key]


class Worker:
    """Two tasks run at once, so that one reads and decodes while the other has the model."""

    def __init__(
        self, build: Callable[[], Model], folder: Location, batch_size: int, ledger: Any
    ) -> None:
        self.build, self.folder, self.batch_size, self.ledger = build, folder, batch_size, ledger
        self.model: Model | None = None
        self.turn = threading.RLock()
        self.readers = ThreadPoolExecutor(_READERS)

    def __call__(self, task: pa.Table) -> pa.Table:
        """Errors that must end the job travel as results, so the user sees just the message."""
        result: list[Row] | Exception
        try:
            result = self._rows(
                msgspec.msgpack.decode(task["entries"][0].as_py(), type=list[Entry])
            )
        except (InputError, OSError) as error:
            result = error
        except Exception:
            result = RuntimeError(traceback.format_exc())
        return pa.table({"result": [pickle.dumps(result)]})

    def _begin(self, *key: str) -> int:
        return ray.get(self.ledger.begin.remote(key))

    def _end(self, *key: str) -> None:
        ray.get(self.ledger.end.remote(key))

    def _rows(self, entries: list[Entry]) -> list[Row]:
        task = entries[0].name
        model = self.model or self._load(task)
        if self._begin("task", task):
            rows = [self._alone(model, entry) for entry in entries]
        else:
            rows = self._together(model, entries)
        self._end("task", task)
        return rows

    def _load(self, task: str) -> Model:
        with self.turn:
            if self.model is None:
                resources.check_visible(self.folder)
                if self._begin("load", task) >= MAX_CRASHES:
                    raise OSError("actors keep dying as they load the model: is memory short?")
                try:
                    self.model = self.build()
                finally:
                    self._end("load", task)
            return self.model

    def _alone(self, model: Model, entry: Entry) -> Row:
        """After a crash, a task's images go one at a time, so that the blame falls on one."""
        with self.turn:
            if self._begin("image", entry.name) >= MAX_CRASHES:
                return entry.row() | {"error": f"its actor died {MAX_CRASHES} times on it"}
            (row,) = self._together(model, [entry])
            self._end("image", entry.name)
            return row

    def _together(self, model: Model, entries: list[Entry]) -> list[Row]:
        read = list(self.readers.map(lambda entry: self._read(model, entry), entries))
        waiting = [(row, image) for row, image in read if "error" not in row]
        with self.turn:
            while waiting:
                batch = waiting[: self.batch_size]
                if self._process(model, batch):
                    del waiting[: len(batch)]
        return [row for row, _ in read]

    def _read(self, model: Model, entry: Entry) -> tuple[Row, Any]:
        row = entry.row()
        try:
            data = images.read_bytes(self.folder / entry.name)
            row["sha256"] = hashlib.sha256(data).hexdigest()
            picture = images.decode(data, entry.size)
        except ImageError as error:
            return row | {"error": str(error)}, None
        width, height = picture.image.size
        row |= {"width": width, "height": height, "upright": picture.upright}
        return row, model.prepare(picture.image, entry.name)

    def _process(self, model: Model, batch: list[tuple[Row, Any]]) -> bool:
        """Fill in the rows, or return false to be called again with a smaller batch."""
        try:
            results = model.process([image for _, image in batch])
        except Exception as error:
            if isinstance(error, InputError | OSError) and not isinstance(error, ImageError):
                raise
            if _is_out_of_memory(error) and len(batch) > 1:
                self.batch_size = len(batch) // 2
                print(f"Out of memory: going on in batches of {self.batch_size}", file=sys.stderr)
                return False
            if _is_torch_error(error, "AcceleratorError"):
                print(error, file=sys.stderr, flush=True)
                os._exit(1)  # a CUDA error spoils the process for good; Ray starts another
            if len(batch) > 1:
                return all(self._process(model, [item]) for item in batch)
            kind = "" if isinstance(error, ImageError) else f"{type(error).__name__}: "
            results = [{"error": f"{kind}{error}"}]
        for (row, _), result in zip(batch, results, strict=True):
            row |= result
        return True


def _is_torch_error(error: Exception, name: str) -> bool:
    return "torch" in sys.modules and isinstance(error, getattr(sys.modules["torch"], name))


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or _is_torch_error(error, "OutOfMemoryError")
