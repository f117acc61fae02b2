"""`report`: a page that shows a bounded sample of a run, as `merge` would choose from it."""

import hashlib
import io
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from sos_ray import masks
from sos_ray.config import MergeSettings, ReportSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images as image_files
from sos_ray.formats.run import Run
from sos_ray.formats.shards import Head
from sos_ray.formats.storage import Location, Place, output_folder
from sos_ray.formats.stored import StoredMasks, stored_masks
from sos_ray.pipeline import Summary
from sos_ray.pipeline.pairing import Pairing, pair
from sos_ray.report import drawing, page, plots

_COUNTED = 2000  # images behind the histograms
_FAILURES_SHOWN = 1000
_RULES = {
    "low_score": "Score under the floor",
    "unstable": "Unstable",
    "empty": "Empty",
    "duplicate": "Near-duplicate",
    "merging_error": "Merged several segments",
    "low_objectness": "Ranked as no object",
    "overlap": "Overlaps a better mask",
    "level": "At another level",
    "original": "Overlaps an original",
    "cap": "Past the cap",
}


def write_report(
    run: Place,
    out: Place,
    annotations: Place | None = None,
    images: Place | None = None,
    merge: dict[str, Any] | None = None,
    **values: Any,
) -> Summary:
    """Write `out`/index.html. `merge` holds that stage's settings, and `values` the report's."""
    settings, store = ReportSettings.of(values), Run(run)
    rules = MergeSettings.of({"levels": "both"} | (merge or {}))
    listing = store.listing()
    folder, target = Location.of(images or listing.folder), _target(out, listing.folder, images)
    pairing = pair(store, annotations or listing.annotations, rules, remember=False)
    names = list(pairing.labeled)
    names = random.Random(settings.seed).sample(names, min(len(names), _COUNTED))
    counted = {name: pairing.labeled[name] for name in names}
    shown = dict(islice(counted.items(), settings.sample))

    dropped, cards = Counter[str](), {}
    scores, sizes, counts = list[float](), list[float](), []
    for name, found in stored_masks(store.shards, counted):
        kept = pairing.select(name, found, dropped)
        scores += kept.values()
        sizes += (100 * found.areas[list(kept)] / (found.size[0] * found.size[1])).tolist()
        counts.append(len(kept))
        if name in shown:
            cards[name] = _card(name, found, kept, pairing)
    for row in store.shards.rows(counted, ["file_name", "dropped", "prompts", "prior"]):
        dropped.update(row["dropped"])
        if card := cards.get(row["file_name"]):
            card.prompts = row["prompts"]
            card.prior = row["prior"] and _save(target, row["prior"], "png")
    with ThreadPoolExecutor(4) as readers:
        add = partial(_add_picture, folder, target)
        list(readers.map(add, cards.values(), (shown[name] for name in cards)))

    (target / "assets/histograms.svg").write(plots.histograms(scores, sizes, counts))
    (target / "index.html").write(
        page.render(
            [cards[name] for name in sorted(cards)],
            run=store.folder.name,
            preset=store.manifest.settings["preset"],
            labeled=len(pairing.labeled),
            counted=len(counted),
            kept=len(scores),
            dropped={title: dropped[rule] for rule, title in _RULES.items() if dropped[rule]},
            failed=len(pairing.failures),
            failures=list(islice(pairing.failures.items(), _FAILURES_SHOWN)),
        )
    )
    used = {address for card in cards.values() for address in (card.picture, card.prior)}
    for file in list((target / "assets").files()):
        if file.name.startswith("image-") and f"assets/{file.name}" not in used:
            (target / "assets" / file.name).delete()
    missing = {card.name: card.problem for card in cards.values() if card.problem}
    return {"page": str(target / "index.html"), "shown": len(cards), "failures": missing}


def _target(out: Place, *folders: Place | None) -> Location:
    target = output_folder(out)
    if any(folder and target.within(Location.of(folder)) for folder in folders):
        raise InputError(f"{target} is in the image folder, whose pool its pictures would join")
    index = target / "index.html"
    if index.is_file() and not index.read().startswith(page.MARK.encode()):
        raise InputError(f"{index} is not a report, and would be lost: choose another --out")
    return target


def _card(name: str, found: StoredMasks, kept: dict[int, float], pairing: Pairing) -> page.Card:
    pixels, (width, height) = found.size[0] * found.size[1], found.size
    pseudo = [
        page.Shape(
            drawing.path(found.rle(index)),
            f"score {score:.2f}",
            found.areas[index] / pixels,
            score,
            len(found.ancestors(index)),
        )
        for index, score in kept.items()
    ]
    titles = {each["id"]: str(each["name"]) for each in pairing.originals.categories}
    originals = [
        page.Shape(
            drawing.path(masks.to_rle(a.segmentation() or masks.rectangle(a.box), height, width)),
            titles[a.category_id],
            a.box[2] * a.box[3] / pixels,
        )
        for a in pairing.originals_of(name)
    ]
    categories = sorted({shape.title for shape in originals})
    return page.Card(name, found.size, pseudo, originals, [], categories=categories)


def _save(target: Location, data: bytes, suffix: str) -> str:
    address = f"assets/image-{hashlib.sha256(data).hexdigest()[:20]}.{suffix}"
    (target / address).write(data)
    return address


def _add_picture(folder: Location, target: Location, card: page.Card, head: Head) -> None:
    try:
        data = image_files.read_bytes(folder / card.name)
        if hashlib.sha256(data).hexdigest() != head.sha256:
            raise ImageError("the file has changed since it was labeled")
        image = image_files.decode(data, card.size).image
    except ImageError as error:
        card.problem = str(error)
        return
    file = io.BytesIO()
    drawing.picture(image).save(file, "JPEG", quality=85)
    card.picture = _save(target, file.getvalue(), "jpg")
