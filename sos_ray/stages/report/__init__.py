"""`report`: a page that shows a bounded sample of a run, a merged file or a model's results."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from sos_ray.config import MergeSettings, ReportSettings, ScoreSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.evaluation import pseudo
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco, pool, results
from sos_ray.formats import images as image_files
from sos_ray.formats import names as image_names
from sos_ray.outputs import Output, output_folder
from sos_ray.report import drawing, page, shapes
from sos_ray.stages import Summary, sources
from sos_ray.stages.inputs import read_annotations
from sos_ray.stages.report import subjects
from sos_ray.storage import Location, Place

_PAGE = "index.html"
_EARLIER_CHARTS = "assets/histograms.svg"  # of version 0.1
_NAMES_SHOWN = 1000
_RULES = {
    "low_score": "their score is under the floor",
    "unstable": "their outline is unstable",
    "empty": "they are empty",
    "duplicate": "they nearly repeat another",
    "merging_error": "they join several segments",
    "low_objectness": "they are ranked as no object",
    "no_class": "they are of none of your classes",
    "finished": "their image is finished",
    "rejected": "a person rejected them",
    "overlap": "they overlap a better mask",
    "level": "they are at another level",
    "original": "they overlap an original",
    "cap": "they are past the cap",
}

_Picture = dict[str, Any]
"""As `report/assets/viewer.js` takes it."""


def write_report(
    run: Place,
    out: Place,
    annotations: Place | None = None,
    images: Place | None = None,
    merge: dict[str, Any] | None = None,
    truth: Place | None = None,
    **values: Any,
) -> Summary:
    """Write `out`/index.html. `merge` holds that stage's settings, and `values` the report's.

    `run` is what `label` wrote, a merged file, or a file of results. With `truth`, the page marks
    hits and misses.
    """
    settings, source = ReportSettings.of(values), Location.of(run)
    rules = MergeSettings.of({"levels": "both"} | (merge or {}))
    source.reach()
    if source.is_file() and not images:
        raise InputError(f"{source} does not say where its images are: add --images")
    is_open_world = rules.find == "objects" and rules.known != "all"
    wanted = ScoreSettings(known=rules.known if is_open_world else "none")
    true = Truth.of(read_annotations(truth), wanted) if truth else None
    sampling = true.dataset if true else None, settings.seed
    if source.is_file() and not results.is_results(source):
        if annotations:
            raise InputError(f"{source} is shown as it is: leave out --annotations")
        folder, target = Location.of(images or ""), claim_report(out, images)
        subject = subjects.of_file(read_annotations(source), source.name, *sampling)
    else:
        with sources.opened(source, annotations or truth) as store:
            listing = store.listing()
            folder = Location.of(images or listing.folder)
            target = claim_report(out, listing.folder, images)
            # A truth that chose the run's images would, as originals, leave nothing to find.
            if not (true and listing.annotations == true.dataset.source and rules.known == "all"):
                annotations = annotations or listing.annotations
            if true and not annotations:
                rules = rules.model_copy(update={"known": "all"})  # it is about the truth alone
            subject = subjects.of_run(store, annotations, rules, *sampling)
    records = list(islice(subject.sample.images.values(), settings.sample))
    # All names take part, or one that is shown could be given the file of one that is not.
    written = [*dict.fromkeys([*subject.names, *subject.sample.names.values()])]
    files = _files(folder, written) if source.is_file() else {}
    assets: dict[str, bytes] = {}
    with ThreadPoolExecutor(4) as readers:
        places = (folder / files.get(each.name, each.name) for each in records)
        pictures = list(readers.map(partial(_picture, subject, assets), records, places))
    counts = pseudo.count(subject.sample, true) if true else None
    for record, picture in zip(records, pictures, strict=True):
        own = subject.sample.by_image.get(record.id, []) if record.size else []
        picture["shapes"] = shapes.of_annotations(subject.sample, own, picture["size"])
    if true and counts:
        _mark_outcomes(
            dict(zip((r.id for r in records), pictures, strict=True)), subject, true, counts
        )
    assets[_PAGE] = _render(subject, sorted(pictures, key=lambda each: each["name"]), counts)
    with target.check(assets):
        for name, data in assets.items():
            target.write(name, data)
        present = (f"assets/{file.name}" for file in (target.folder / "assets").files())
        target.delete_others(n for n in present if n.startswith(("assets/image-", _EARLIER_CHARTS)))
    missing = {each["name"]: each["problem"] for each in pictures if "problem" in each}
    return {"page": str(target.folder / _PAGE), "shown": len(pictures), "failures": missing}


def _render(
    subject: subjects.Subject, pictures: list[_Picture], counts: pseudo.Counts | None
) -> bytes:
    sample = subject.sample
    by_image = {
        image_id: [
            each for each in sample.by_image.get(image_id, ()) if not sample.is_original(each)
        ]
        for image_id in sample.images
    }
    new = [each for own in by_image.values() for each in own]
    sizes = [100 * a.area / (s[0] * s[1]) for a in new if (s := sample.images[a.image_id].size)]
    scored = counts.by_class if counts else {}
    return page.render(
        subject=subject,
        pictures=pictures,
        kept=len(new),
        charts=page.charts([each.score for each in new], sizes, [*map(len, by_image.values())]),
        dropped={
            why: subject.dropped[rule] for rule, why in _RULES.items() if subject.dropped[rule]
        },
        score=counts and pseudo.totals(counts.by_image),
        scores={name: pseudo.figures(each) for name, each in scored.items()},
        most_names=_NAMES_SHOWN,
    )


def _mark_outcomes(
    pictures: dict[int, _Picture], subject: subjects.Subject, truth: Truth, counts: pseudo.Counts
) -> None:
    """Each pseudo annotation becomes a hit or a mistake, and each unmatched object a miss."""
    is_hit = dict(zip(map(id, counts.pseudo), (counts.matches >= 0).tolist(), strict=True))
    matched = set(counts.matches.tolist())
    missed = {id(each) for index, each in enumerate(counts.objects) if index not in matched}
    for image_id in pictures.keys() & counts.true_ids.keys():
        picture = pictures[image_id]
        own = subject.sample.by_image.get(image_id, ())
        for annotation, shape in zip(own, picture["shapes"], strict=False):
            if id(annotation) in is_hit:
                shape["kind"] = "hit" if is_hit[id(annotation)] else "mistake"
        objects = truth.dataset.by_image.get(counts.true_ids[image_id], ())
        misses = [each for each in objects if id(each) in missed]
        drawn = shapes.of_annotations(truth.dataset, misses, picture["size"])
        picture["shapes"] += [each | {"kind": "miss"} for each in drawn]


def claim_report(out: Place, *folders: Place | None) -> Output:
    target = output_folder(out)
    if any(folder and target.within(Location.of(folder)) for folder in folders):
        raise InputError(f"{target} is in the image folder, whose pool its pictures would join")
    recognise = partial(_is_unreceipted, _is_page(target / _PAGE))
    return Output(target, "report", recognise).check([_PAGE])


def _is_page(file: Location) -> bool:
    data = file.read() if file.is_file() else b""
    return data.startswith(page.MARK.encode()) and data.endswith(b"</script>\n</body>\n</html>")


def _is_unreceipted(beside_our_page: bool, file: Location) -> bool:
    if file.name.startswith("image-"):
        return file.name == _asset_name(file.read(), file.name.rpartition(".")[2])
    from sos_ray.report.plots import is_plot

    return beside_our_page and (file.name == _PAGE or is_plot(file.read()))


def _files(folder: Location, written: list[str]) -> dict[str, str]:
    """The file in `folder` for each name that a file gives. None may lead outside it."""
    present = (file.name for file in pool.image_folder(folder).files(pool.is_visible))
    matches = image_names.match(dict(enumerate(written)), present, folder.path)
    return {
        name: found if isinstance(found := matches[index], str) else image_names.relative(name)
        for index, name in enumerate(written)
    }


def _asset_name(data: bytes, suffix: str) -> str:
    return f"image-{hashlib.sha256(data).hexdigest()[:20]}.{suffix}"


def _add_asset(assets: dict[str, bytes], data: bytes, suffix: str) -> str:
    assets[address := f"assets/{_asset_name(data, suffix)}"] = data
    return address


def _picture(
    subject: subjects.Subject, assets: dict[str, bytes], record: coco.ImageRecord, file: Location
) -> _Picture:
    """As yet without its masks. A record that lacks its size gets it."""
    picture: _Picture = {"name": record.name}
    try:
        image = image_files.read_unchanged(file, record.size, subject.digests.get(record.name))
        record.size = image.size
        image.thumbnail((drawing.PICTURE_SIDE,) * 2)
        picture["picture"] = _add_asset(assets, drawing.jpeg(image), "jpg")
    except ImageError as error:
        picture["problem"] = str(error)
    if search := subject.searches.get(record.name):
        picture["prompts"] = [[round(x), round(y)] for x, y in search["prompts"]]
        picture["prior"] = search["prior"] and _add_asset(assets, search["prior"], "png")
    return picture | {"size": record.size or (4, 3)}
