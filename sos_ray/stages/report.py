"""`report`: a page that shows a bounded sample of a run, as `merge` would choose from it."""

import hashlib
import io
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from sos_ray.config import MergeSettings, ReportSettings
from sos_ray.errors import ImageError, InputError
from sos_ray.formats import images as image_files
from sos_ray.formats import names as image_names
from sos_ray.formats import pool
from sos_ray.outputs import Output, output_folder
from sos_ray.report import drawing, page, plots
from sos_ray.stages import Summary, sources
from sos_ray.stages.pairing import Pairing, pair
from sos_ray.storage import Location, Place
from sos_ray.store.run import Run
from sos_ray.store.shards import Head
from sos_ray.table import MaskTable

_PAGE, _HISTOGRAMS = "index.html", "assets/histograms.svg"
_COUNTED = 2000  # images behind the histograms
_FAILURES_SHOWN = 1000
_RULES = {
    "low_score": "Score under the floor",
    "unstable": "Unstable",
    "empty": "Empty",
    "duplicate": "Near-duplicate",
    "merging_error": "Merged several segments",
    "low_objectness": "Ranked as no object",
    "no_class": "Of none of your classes",
    "finished": "On a finished image",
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
    """Write `out`/index.html. `merge` holds that stage's settings, and `values` the report's.

    `run` is what `label` wrote, or a file of results.
    """
    settings = ReportSettings.of(values)
    rules = MergeSettings.of({"levels": "both"} | (merge or {}))
    with sources.opened(run, annotations) as store:
        return _write(store, out, annotations, images, rules, settings)


def _write(
    store: Run,
    out: Place,
    annotations: Place | None,
    images: Place | None,
    rules: MergeSettings,
    settings: ReportSettings,
) -> Summary:
    listing = store.listing()
    if store.made_from and not images:
        raise InputError(f"{store.title} does not say where its images are: add --images")
    folder = Location.of(images or listing.folder)
    target = claim_report(out, listing.folder, images)
    pairing = pair(store, annotations or listing.annotations, rules, remember=False)
    names = list(pairing.labeled)
    names = random.Random(settings.seed).sample(names, min(len(names), _COUNTED))
    counted = {name: pairing.labeled[name] for name in names}
    shown = dict(islice(counted.items(), settings.sample))

    dropped, cards, assets = Counter[str](), {}, dict[str, bytes]()
    scores, sizes, counts = list[float](), list[float](), []
    for found in store.shards.masks(counted):
        kept = pairing.select(found, dropped)
        scores += kept.scores.tolist()
        sizes += (100 * kept.areas / (kept.size[0] * kept.size[1])).tolist()
        counts.append(len(kept))
        if kept.image in shown:
            cards[kept.image] = _card(kept, pairing)
    for row in store.shards.rows(counted, ["file_name", "dropped", "prompts", "prior"]):
        dropped.update(row["dropped"])
        if card := cards.get(row["file_name"]):
            card.prompts = row["prompts"]
            card.prior = row["prior"] and _add_asset(assets, row["prior"], "png")
    files = _files(folder, list(pairing.labeled)) if store.made_from else {}
    with ThreadPoolExecutor(4) as readers:
        places = (folder / files.get(name, name) for name in cards)
        add = partial(_add_picture, assets)
        list(readers.map(add, places, cards.values(), (shown[name] for name in cards)))

    assets[_HISTOGRAMS] = plots.histograms(scores, sizes, counts)
    assets[_PAGE] = page.render(
        [cards[name] for name in sorted(cards)],
        run=store.title.name,
        preset=store.manifest.settings["preset"],
        labeled=len(pairing.labeled),
        counted=len(counted),
        kept=len(scores),
        classes=pairing.classes.rows() if pairing.classes else {},
        dropped={title: dropped[rule] for rule, title in _RULES.items() if dropped[rule]},
        failed=len(pairing.failures),
        failures=list(islice(pairing.failures.items(), _FAILURES_SHOWN)),
    )
    with target.check(assets):
        for name, data in assets.items():
            target.write(name, data)
        present = (file.name for file in (target.folder / "assets").files())
        target.delete_others(f"assets/{name}" for name in present if name.startswith("image-"))
    missing = {card.name: card.problem for card in cards.values() if card.problem}
    return {"page": str(target.folder / _PAGE), "shown": len(cards), "failures": missing}


def claim_report(out: Place, *folders: Place | None) -> Output:
    target = output_folder(out)
    if any(folder and target.within(Location.of(folder)) for folder in folders):
        raise InputError(f"{target} is in the image folder, whose pool its pictures would join")
    recognise = partial(_is_unreceipted, _is_page(target / _PAGE))
    return Output(target, "report", recognise).check([_PAGE, _HISTOGRAMS])


def _is_page(file: Location) -> bool:
    data = file.read() if file.is_file() else b""
    return data.startswith(page.MARK.encode()) and data.endswith(b"</script>\n</body>\n</html>")


def _is_unreceipted(beside_our_page: bool, file: Location) -> bool:
    if file.name.startswith("image-"):
        return file.name == _asset_name(file.read(), file.name.rpartition(".")[2])
    return beside_our_page and (file.name == _PAGE or plots.is_plot(file.read()))


def _files(folder: Location, written: list[str]) -> dict[str, str]:
    """The file in `folder` for each name of a results file. None may lead outside it."""
    present = (file.name for file in pool.image_folder(folder).files(pool.is_visible))
    matches = image_names.match(dict(enumerate(written)), present, folder.path)
    return {
        name: found if isinstance(found := matches[index], str) else image_names.relative(name)
        for index, name in enumerate(written)
    }


def _card(found: MaskTable, pairing: Pairing) -> page.Card:
    name, pixels = found.image, found.size[0] * found.size[1]
    classes = [None] * len(found) if found.class_names is None else found.class_names.tolist()
    columns = found.areas, found.scores.tolist(), found.levels.tolist(), classes
    pseudo = [
        page.Shape(drawing.path(rle), f"score {score:.2f}", area / pixels, score, level, name)
        for rle, area, score, level, name in zip(found.rles, *columns, strict=True)
    ]
    titles = {each["id"]: str(each["name"]) for each in pairing.originals.categories}
    originals = [
        page.Shape(
            drawing.path(a.rle(found.size)),
            titles[a.category_id],
            a.box[2] * a.box[3] / pixels,
        )
        for a in pairing.originals_of(name)
    ]
    categories = sorted({shape.title for shape in originals} | {name for name in classes if name})
    return page.Card(name, found.size, pseudo, originals, [], categories=categories)


def _asset_name(data: bytes, suffix: str) -> str:
    return f"image-{hashlib.sha256(data).hexdigest()[:20]}.{suffix}"


def _add_asset(assets: dict[str, bytes], data: bytes, suffix: str) -> str:
    assets[address := f"assets/{_asset_name(data, suffix)}"] = data
    return address


def _add_picture(assets: dict[str, bytes], source: Location, card: page.Card, head: Head) -> None:
    try:
        data = image_files.read_bytes(source)
        if head.sha256 not in (None, hashlib.sha256(data).hexdigest()):
            raise ImageError("the file has changed since it was labeled")
        image = image_files.decode(data, card.size).image
    except ImageError as error:
        card.problem = str(error)
        return
    file = io.BytesIO()
    drawing.picture(image).save(file, "JPEG", quality=85)
    card.picture = _add_asset(assets, file.getvalue(), "jpg")
