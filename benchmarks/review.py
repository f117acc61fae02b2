"""What a person's verdicts gain, with a simulated person, and how fast the page is on a large run.

RUN is a run of `label --preset fast`, which is left as it is. TRUTH has all objects of its images.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import typer
from playwright.sync_api import expect, sync_playwright

import sos_ray
from benchmarks.classes_at_scale import grow
from benchmarks.common import subset, table
from benchmarks.reviewer import Reviewer, serving
from sos_ray import masks
from sos_ray.evaluation.pseudo import count
from sos_ray.evaluation.truth import Truth
from sos_ray.formats import coco
from sos_ray.store.run import Run

app = typer.Typer()

_RATES = "precision", "recall", "f1"


@contextmanager
def _copy(run: Path) -> Iterator[Path]:
    """A temporary folder, with the run as `run`."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(run, Path(folder, "run"), ignore=shutil.ignore_patterns("verdicts"))
        yield Path(folder)


def _rates(merged: Path, truth: Path) -> dict[str, float]:
    score = sos_ray.score(merged, truth)
    return {key: score[key] for key in _RATES}


@app.command()
def answers(run: Path, truth: Path, actions: int = 100, every: int = 10) -> None:
    """From no annotations, through the page's HTTP interface. A named mask needs the right name."""
    with _copy(run) as work, serving(work / "run", "--out", merged := work / "out.json") as server:
        reviewer, rows = Reviewer(server, work / "run", truth).actions(), {}
        for done in range(0, actions + 1, every):
            written, figures = server.post("merge"), server.get("figures")
            expected = {"expected precision": figures["expected"].get("precision", "")}
            masks_written = {"masks": written["pseudo"], "confirmed": written["confirmed"] or 0}
            rows[f"{done} actions"] = _rates(merged, truth) | expected | masks_written
            list(islice(reviewer, every * (done < actions)))
    table(rows)


@app.command()
def deletions(run: Path, truth: Path) -> None:
    """In an export of every other image, the masks that match no object are deleted."""
    content = json.loads(truth.read_text())
    with _copy(run) as work:
        sos_ray.merge(work / "run", work / "first.json")
        sos_ray.export(work / "first.json", before := work / "before.json")
        exported, edited = coco.read(before), json.loads(before.read_text())
        names = set(sorted(exported.names.values())[::2])
        counts = count(exported, Truth(coco.read(truth), set(), True))
        wrong = [
            each
            for each, match in zip(counts.pseudo, counts.matches, strict=True)
            if match < 0 and exported.images[each.image_id].name in names
        ]
        gone = {each.id for each in wrong}
        edited["annotations"] = [each for each in edited["annotations"] if each["id"] not in gone]
        (after := work / "after.json").write_text(json.dumps(edited))
        sos_ray.review(work / "run", before=before, after=after)
        sos_ray.merge(work / "run", work / "second.json")
        again, returned = coco.read(work / "second.json"), 0
        for each in wrong:
            size = again.size(each.image_id)
            rles = [other.rle(size) for other in again.by_image[each.image_id]]
            returned += masks.iou([each.rle(size)], rles).max(initial=0) > 0.8
        others = [each for each in content["images"] if each["file_name"] not in names]
        rest = subset(content, others, work / "rest.json")
        table({name: _rates(work / f"{name}.json", rest) for name in ("first", "second")})
    print(f"Those are of the other images. {len(wrong)} masks were deleted, {returned} returned")


@app.command()
def scale(run: Path, images: int = 100_000, answered: int = 40) -> None:
    """In Chromium, on a pool that repeats the run's images under new names."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        large = grow(Run(run), Path(folder), images, with_files=True)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        with serving(large.folder, "--images", Path(folder, "images")) as server:
            page.goto(server.address)
            page.locator(".group").first.wait_for()
            opening, delays = time.perf_counter() - started, []
            page.keyboard.press("n")
            page.keyboard.type("thing\n")
            expect(page.locator("#classes")).to_contain_text("thing", timeout=60_000)
            page.keyboard.press("q")
            page.locator("#question svg").wait_for()
            for key in islice("1x" * answered, answered):
                time.sleep(1)  # a quick person's pace
                delays.append(page.evaluate(_ANSWER, key))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1000
    figures = {"seconds from the command to the groups": opening, "peak MB": peak}
    figures |= {"median ms to the next question": np.median(delays), "most": max(delays)}
    table({f"{images} images": figures})


# Presses a key, and gives the milliseconds until the next question's picture is ready to show.
_ANSWER = """async (key) => {
  const started = performance.now(), place = document.getElementById("question");
  const shown = new Promise((done) => new MutationObserver(done).observe(place, {childList: true}));
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  await shown;
  await place.querySelector("image").decode();
  return performance.now() - started;
}"""

if __name__ == "__main__":
    app()
