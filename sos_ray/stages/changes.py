"""Which images of a pool need labeling."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

from sos_ray.errors import ImageError
from sos_ray.formats.images import read_bytes
from sos_ray.formats.pool import Entry
from sos_ray.storage import Location
from sos_ray.store import migrations
from sos_ray.store.run import fits
from sos_ray.store.shards import ROWS_PER_SHARD
from sos_ray.store.writer import Writer


def unfinished(writer: Writer, folder: Location, guide: str | None = None) -> list[Entry]:
    """Carry rows over to files that were only touched, copied or renumbered. Returns the rest.

    With `guide`, the digest of some examples, the images that those did not steer are among them.
    """
    todo, doubtful, renewed = list[Entry](), list[Entry](), {}
    for entry in writer.listing.entries:
        head = writer.heads.get(entry.name)
        if entry.problem:
            continue
        if head is None or head.error or not fits(head, entry) or guide not in (None, head.guide):
            todo.append(entry)
        elif head.stamp != entry.stamp:
            same_length = head.stamp.partition(":")[0] == entry.stamp.partition(":")[0]
            (doubtful if same_length else todo).append(entry)
        elif head.image_id != entry.id:
            renewed[entry.name] = entry

    def unchanged(entry: Entry) -> bool:
        head = writer.heads[entry.name]
        try:
            data = read_bytes(folder / entry.name)
            misread = migrations.is_stamp_1(head.stamp) and migrations.was_misread(data)
            return not misread and hashlib.sha256(data).hexdigest() == head.sha256
        except ImageError:
            return False

    with ThreadPoolExecutor(16) as readers:
        for start in range(0, len(doubtful), ROWS_PER_SHARD):
            some = doubtful[start : start + ROWS_PER_SHARD]
            for entry, same in zip(some, readers.map(unchanged, some), strict=True):
                if same:
                    renewed[entry.name] = entry
                else:
                    todo.append(entry)
    for row in writer.run.shards.rows({name: writer.heads[name] for name in renewed}):
        entry = renewed[row["file_name"]]
        writer.add([row | {"image_id": entry.id, "stamp": entry.stamp}])
    return todo
