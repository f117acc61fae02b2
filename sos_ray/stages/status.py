"""`status`: how far a run is."""

from collections import Counter

from sos_ray.stages import Summary
from sos_ray.storage import Place
from sos_ray.store.run import Progress, Run


def status(run: Place) -> Summary:
    """Count the images of the run's pool, as it was last listed."""
    store = Run(run)
    return describe(store, store.progress())


def describe(store: Run, progress: Progress) -> Summary:
    return {
        "run": str(store.folder),
        "preset": store.manifest.settings["preset"],
        "precision": dict(Counter(head.precision for head in progress.labeled.values())),
        "images": len(progress.labeled) + len(progress.failed) + len(progress.pending),
        "labeled": len(progress.labeled),
        "pending": len(progress.pending),
        "failed": len(progress.failed),
        "failures": progress.failed,
    }
