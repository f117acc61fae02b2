"""The actor that holds a model, and turns every image into a row, whatever goes wrong with it."""

import gc
import hashlib
import os
import pickle
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

import msgspec
import pyarrow as pa
import ray

from sos_ray.errors import ImageError, InputError
from sos_ray.executor import Model, Outcome, visibility
from sos_ray.formats import images
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location
from sos_ray.store.rows import Row

MAX_CRASHES = 3
_THREADS = 8
_PREPARED_AT_ONCE = 32  # images of about 12 MB each
FETCH_PATIENCE_SECONDS = 300  # long enough for another node to start, and to download


class CrashLog:
    """Counts the attempts that began and never ended. Beside the driver, it survives crashes."""

    def __init__(self) -> None:
        self.open: Counter[Any] = Counter()
        self.fetched = False

    def note_fetched(self) -> None:
        self.fetched = True

    def any_fetched(self) -> bool:
        return self.fetched

    def begin(self, key: Any) -> int:
        """How many earlier attempts at `key` died."""
        self.open[key] += 1
        return self.open[key] - 1

    def end(self, key: Any) -> None:
        del self.open[key]


class Worker:
    """Two tasks run at once, so that one does its other work while the other has the model."""

    def __init__(
        self,
        build: Callable[[], Model],
        fetch: Callable[[], None] | None,
        places: tuple[Location, ...],
        batch_size: int,
        crash_log: Any,
    ) -> None:
        """`places` are the image folder, and whatever else the model needs to see."""
        self.build, self.batch_size, self.crash_log = build, batch_size, crash_log
        self.folder, self.places = places[0], places
        self.model: Model | None = None
        self.model_lock = threading.RLock()
        self.threads = ThreadPoolExecutor(_THREADS)
        # Each thread that calls torch gets its own OpenMP threads, and too many slow them all.
        self.model_thread = ThreadPoolExecutor(1)
        self.problem = self._fetched(fetch) if fetch else None

    def _fetched(self, fetch: Callable[[], None]) -> Exception | None:
        """Ray Data gives no work to an actor that is still being made, so the others take it.

        This one keeps trying, unless in time none of them has its files. Returns what ends the job.
        """
        started = time.monotonic()
        for attempt in count(1):
            try:
                fetch()
            except InputError as error:
                return error
            except OSError as error:
                overdue = time.monotonic() - started > FETCH_PATIENCE_SECONDS
                if overdue and not ray.get(self.crash_log.any_fetched.remote()):
                    return error
                print(f"Trying again, since {error}", file=sys.stderr)
                time.sleep(min(60, 2 * attempt))
            else:
                break
        ray.get(self.crash_log.note_fetched.remote())
        return None

    def __call__(self, task: pa.Table) -> pa.Table:
        """Errors that must end the job travel as results, so the user sees just the message."""
        result: list[Row] | Exception
        try:
            entries = msgspec.msgpack.decode(task["entries"][0].as_py(), type=list[Entry])
            result = self.problem or self._rows(entries, pickle.loads(task["inputs"][0].as_py()))
        except (InputError, OSError) as error:
            result = error
        except Exception:
            result = RuntimeError(traceback.format_exc())
        return pa.table({"result": [pickle.dumps(result)]})

    def _begin(self, *key: str) -> int:
        return ray.get(self.crash_log.begin.remote(key))

    def _end(self, *key: str) -> None:
        ray.get(self.crash_log.end.remote(key))

    def _rows(self, entries: list[Entry], inputs: dict[str, Any]) -> list[Row]:
        task = entries[0].name
        model = self.model or self._load(task)
        if self._begin("task", task):
            rows = [self._alone(model, entry, inputs) for entry in entries]
        else:
            step = max(_PREPARED_AT_ONCE, self.batch_size)
            parts = (entries[start : start + step] for start in range(0, len(entries), step))
            rows = [row for part in parts for row in self._together(model, part, inputs)]
        self._end("task", task)
        return rows

    def _load(self, task: str) -> Model:
        with self.model_lock:
            if self.model is None:
                for place in self.places:
                    visibility.check_visible(place)
                if self._begin("load", task) >= MAX_CRASHES:
                    raise OSError("actors keep dying as they load the model: is memory short?")
                gc.disable()  # importing torch makes many objects that last, and no garbage
                try:
                    self.model = self.model_thread.submit(self.build).result()
                finally:
                    gc.freeze()
                    gc.enable()
                    self._end("load", task)
            return self.model

    def _alone(self, model: Model, entry: Entry, inputs: dict[str, Any]) -> Row:
        """After a crash, a task's images go one at a time, so that the blame falls on one."""
        with self.model_lock:
            if self._begin("image", entry.name) >= MAX_CRASHES:
                return entry.row() | {"error": f"its actor died {MAX_CRASHES} times on it"}
            (row,) = self._together(model, [entry], inputs)
            self._end("image", entry.name)
            return row

    def _together(self, model: Model, entries: list[Entry], inputs: dict[str, Any]) -> list[Row]:
        read = list(self.threads.map(lambda entry: self._read(model, entry, inputs), entries))
        waiting = [(row, image) for row, image in read if "error" not in row]
        finishing: list[Future[None]] = []
        with self.model_lock:
            while waiting:
                batch = waiting[: self.batch_size]
                for outcome in self._process(model, [image for _, image in batch]):
                    finishing.append(self.threads.submit(_finish, waiting.pop(0)[0], outcome))
        for future in finishing:
            future.result()
        return [row for row, _ in read]

    def _read(self, model: Model, entry: Entry, inputs: dict[str, Any]) -> tuple[Row, Any]:
        row = entry.row()
        try:
            data = images.read_bytes(self.folder / entry.name)
            row["sha256"] = hashlib.sha256(data).hexdigest()
            picture = images.decode(data, entry.size)
        except ImageError as error:
            return row | {"error": str(error)}, None
        width, height = picture.image.size
        row |= {"width": width, "height": height, "upright": picture.upright}
        again = partial(images.read_unchanged, self.folder / entry.name, entry.size, row["sha256"])
        return row, model.prepare(picture.image, inputs.get(entry.name, entry.name), again)

    def _process(self, model: Model, batch: list[Any]) -> Sequence[Outcome]:
        """An outcome for each image, or none, to be called again with a smaller batch."""
        try:
            return self.model_thread.submit(model.process, batch).result()
        except Exception as error:
            failure = _failure(error)
            if _is_out_of_memory(error) and len(batch) > 1:
                self.batch_size = len(batch) // 2
                print(f"Out of memory: going on in batches of {self.batch_size}", file=sys.stderr)
                return []
            if _is_torch_error(error, "AcceleratorError"):
                print(error, file=sys.stderr, flush=True)
                os._exit(1)  # a CUDA error spoils the process for good; Ray starts another
        return [self._process(model, [one])[0] for one in batch] if len(batch) > 1 else [failure]


def _finish(row: Row, outcome: Outcome) -> None:
    try:
        row |= outcome() if callable(outcome) else outcome
    except Exception as error:
        row |= _failure(error)


def _failure(error: Exception) -> Row:
    """The columns of an image that failed. An error that is not the image's own ends the job."""
    if isinstance(error, ImageError):
        return {"error": str(error)}
    if isinstance(error, InputError | OSError):
        raise error
    return {"error": f"{type(error).__name__}: {error}"}


def _is_torch_error(error: Exception, name: str) -> bool:
    return "torch" in sys.modules and isinstance(error, getattr(sys.modules["torch"], name))


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or _is_torch_error(error, "OutOfMemoryError")
