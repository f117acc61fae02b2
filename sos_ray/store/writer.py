"""Adding rows to a stored run."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from sos_ray.store.manifest import Manifest
from sos_ray.store.rows import Row
from sos_ray.store.run import Listing, Run
from sos_ray.store.shards import ROWS_PER_SHARD, Head

COMMIT_SECONDS = 10.0
_COMMITS_BETWEEN_COMPACTIONS = 200


class Writer:
    """Commits often enough that a crash costs little, and never puts a failure over good labels."""

    def __init__(self, run: Run, manifest: Manifest, listing: Listing, listed_at: int) -> None:
        self.run, self.manifest, self.listing = run, manifest, listing
        run.shards.verify(set_aside=run.folder / "damaged")
        self.heads: dict[str, Head] = {}
        self.listed_at = listed_at
        self.reread()
        self.commits = 0
        self._rows: list[Row] = []
        self._problems: dict[str, str] = {}
        self._committed_at = float("-inf")

    def reread(self) -> None:
        """Bring `heads` up to date. The rows that are added from now on supersede those."""
        self.heads.clear()  # first, or a large run's would be in memory twice
        self.heads = self.run.shards.heads()
        # A clock that is behind the last run's must not make new rows lose to old ones.
        self.listed_at = max([self.listed_at, *(h.listed_at + 1 for h in self.heads.values())])

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            head = self.heads.get(row["file_name"])
            still_good = head and not head.error and row.get("sha256") in (None, head.sha256)
            if row.get("error") and still_good:
                # A wrong size in an annotation file, or a lost mount, must not cost the labels.
                self._problems[row["file_name"]] = row["error"]
            else:
                self._rows.append(row | {"listed_at": self.listed_at})
        overdue = time.monotonic() - self._committed_at >= COMMIT_SECONDS
        if overdue or len(self._rows) >= ROWS_PER_SHARD:
            self.commit()

    def commit(self) -> None:
        if self._rows:
            self.run.require(self.manifest)
            self.run.shards.append(self._rows)
            self._rows = []  # only now, so that an interrupted commit is made again at the close
            self.commits, self._committed_at = self.commits + 1, time.monotonic()
            if self.commits % _COMMITS_BETWEEN_COMPACTIONS == 0:
                self.run.shards.compact()

    def close(self) -> None:
        self.commit()
        if self._problems:
            self.listing.entries = [
                replace(entry, problem=self._problems.get(entry.name, entry.problem))
                for entry in self.listing.entries
            ]
            self.run.save_listing(self.listing)
