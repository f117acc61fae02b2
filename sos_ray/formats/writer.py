"""Adding rows to a stored run."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from sos_ray.formats.run import Listing, Manifest, Run
from sos_ray.formats.shards import ROWS_PER_SHARD, Row

COMMIT_SECONDS = 10.0
_COMMITS_BETWEEN_TIDYING = 200


class Writer:
    """Commits often enough that a crash costs little, and never puts a failure over good labels."""

    def __init__(self, run: Run, manifest: Manifest, listing: Listing, listed_at: int) -> None:
        self.run, self.manifest, self.listing = run, manifest, listing
        self.heads = run.shards.heads()
        # A clock that is behind the last run's must not make new rows lose to old ones.
        self.listed_at = max([listed_at, *(head.listed_at + 1 for head in self.heads.values())])
        self.commits = 0
        self._rows: list[Row] = []
        self._problems: dict[str, str] = {}
        self._committed_at = float("-inf")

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
            self._commit()

    def _commit(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            self.run.require(self.manifest)
            self.run.shards.append(rows)
            self.commits, self._committed_at = self.commits + 1, time.monotonic()
            if self.commits % _COMMITS_BETWEEN_TIDYING == 0:
                self.run.shards.tidy()

    def close(self) -> None:
        self._commit()
        if self._problems:
            self.listing.entries = [
                replace(entry, problem=self._problems.get(entry.name, entry.problem))
                for entry in self.listing.entries
            ]
            self.run.save_listing(self.listing)
