"""`review`: a person's verdicts, from a page in the browser or from an editor's corrections."""

from typing import Any

from sos_ray.config import MergeSettings
from sos_ray.errors import InputError
from sos_ray.stages import Summary
from sos_ray.storage import Location, Place
from sos_ray.store.run import Run


def review(
    run: Place,
    annotations: Place | None = None,
    *,
    before: Place | None = None,
    after: Place | None = None,
    images: Place | None = None,
    out: Place = "merged.json",
    port: int = 0,
    **values: Any,
) -> Summary:
    """Serve the page until an interrupt. `values` are the `merge` settings.

    With `before` and `after`, store what an editor changed between those two files instead.
    """
    settings = MergeSettings.of(values)
    if (before is None) != (after is None):
        raise InputError("--before and --after go together: the exported file, and the edited one")
    if Location.of(run).is_file():
        raise InputError(f"{run} is a file. Verdicts are kept in a run: the folder of `label`")
    if before is not None and after is not None:
        from sos_ray.stages.review.corrections import take_corrections

        return take_corrections(Run(run), before, after)
    from sos_ray.stages.review.desk import Desk
    from sos_ray.stages.review.server import serve

    desk = Desk(Run(run), annotations, images, out, settings)
    serve(desk, port)
    return {"verdicts": str(desk.run.verdicts.folder), "actions": len(desk.run.verdicts.names())}
