"""Whether a model was trained on the images as they are now."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from sos_ray.errors import ImageError
from sos_ray.formats import images, jsonio
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location
from sos_ray.store.model import Description, TrainedOn

_READERS = 16
_AT_ONCE = 2000


class TrainingImages:
    """The files are read only where their listing leaves a doubt."""

    def __init__(self, folder: Location, entries: list[Entry]) -> None:
        self.folder, self.entries = folder, entries
        self._stamps = jsonio.fingerprint([(entry.name, entry.stamp) for entry in entries])

    @cached_property
    def identity(self) -> TrainedOn:
        digests: list[str | None] = []
        with ThreadPoolExecutor(_READERS) as readers:
            for start in range(0, len(self.entries), _AT_ONCE):
                digests += readers.map(self._digest, self.entries[start : start + _AT_ONCE])
        return TrainedOn(self._stamps, jsonio.fingerprint(digests))

    def _digest(self, entry: Entry) -> str | None:
        try:
            return images.digest(self.folder / entry.name)
        except ImageError:
            return None

    def are_those_of(self, model: Description, file: Location) -> bool:
        if model.images is None:  # version 0.1 recorded nothing of them, so their times must tell
            trained_at = (file.version() or (0, 0))[1]
            return all(int(entry.stamp.split(":")[1]) <= trained_at for entry in self.entries)
        if model.images.stamps == self._stamps and not model.summary["failures"]:
            return True
        return model.images.contents == self.identity.contents
