"""The report, in a real browser."""

import pytest
from playwright.sync_api import expect

import sos_ray
from sos_ray.errors import InputError
from tests.support.browser import CATEGORY, HOSTILE
from tests.support.tools import annotation, box, dataset, make_pool, make_run, pictures_of, save


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    base = tmp_path_factory.mktemp("report")
    folder = make_pool(base / "pool", [HOSTILE, "b.png", "c.png"])
    (folder / "<b>phone.heic").touch()
    found = {
        "b.png": [box(0, 0, 30, 30), box(2, 2, 9, 9) | {"parent": 0, "score": 0.6}],
        "c.png": [box(40, 0, 9, 9)],
    }
    content = dataset(
        [annotation(1, box(5, 5, 9, 9))], [HOSTILE, "gone.png"], categories=[CATEGORY]
    )
    save(base / "a.json", content)
    return make_run(base / "run", folder, found, preset="bottom-up", model="model")


@pytest.fixture
def report(page, run, tmp_path):
    sos_ray.write_report(run, tmp_path, run.parent / "a.json")
    page.goto((tmp_path / "index.html").as_uri())
    return page


@pytest.mark.slow
def test_names_stay_text_and_all_that_is_left_out_has_its_cause(report):
    expect(report.locator(".name").first).to_have_text(HOSTILE)
    assert report.title() == "sos-ray: run"
    expect(report.locator("#failures")).to_contain_text("images: 1")
    expect(report.locator("#failures")).to_contain_text("<b>phone.heic.heic files are not read")
    expect(report.locator("#absent")).to_contain_text("not in the run: 1 gone.png")
    expect(report.locator("#dropped")).to_contain_text("because their score is under the floor6")
    expect(report.locator("#legend span")).to_have_text(["Model-labelled", "Annotated"])
    assert all(each.bounding_box()["width"] >= 280 for each in report.locator(".chart").all())
    report.locator("figure button").first.click()
    expect(report.locator("#viewer .masks button")).to_contain_text(CATEGORY)


@pytest.mark.slow
def test_layers_sorting_and_filters_outlast_a_reload(report):
    shapes, names = report.locator("figure .picture .pseudo"), report.locator(".name")
    report.get_by_label("Sort").select_option("lowest")
    expect(report.locator(".scores")).to_have_text(["score 0.60 to 0.99", "score 0.99"])
    report.get_by_label("Level").select_option("1")
    expect(shapes).to_have_count(1)
    report.get_by_label("Level").select_option("")
    report.get_by_label("Name or category").fill("SCRIPT ")
    expect(names).to_have_text([HOSTILE])
    report.get_by_label("Name or category").fill("")
    report.get_by_label("Score from").fill("0.7")
    expect(names).to_have_text(["b.png", "c.png"])
    expect(shapes).to_have_count(2)
    report.get_by_label("Score from").fill("0")
    report.get_by_label("Score up to").fill("0.7")
    report.get_by_label("Prompts").check()
    report.reload()
    expect(names).to_have_text(["b.png"])
    expect(report.locator("svg .prompts")).to_have_count(1)
    report.get_by_label("Pseudo masks").uncheck()
    expect(shapes).to_have_count(0)


@pytest.mark.slow
def test_a_picture_grows_and_its_masks_can_be_reached(report):
    small = report.locator("figure .picture").first.bounding_box()
    report.get_by_label("Open b.png").press("Enter")
    assert report.locator("#viewer .picture").bounding_box()["height"] > small["height"]
    for key in ("ArrowDown", "ArrowDown"):
        report.keyboard.press(key)
    chosen = report.locator("#viewer [aria-current=true]")
    expect(chosen).to_contain_text("0.60")
    report.locator("#viewer .stage .pseudo").first.click()
    expect(chosen).to_contain_text("0.99")
    report.keyboard.press("ArrowRight")
    report.reload()
    expect(report.locator("#viewer h2")).to_have_text("c.png (3 of 3)")
    report.get_by_role("button", name="Previous").click()
    report.keyboard.press("+")
    stage = report.locator("#viewer .stage").bounding_box()
    assert report.locator("#viewer .picture").bounding_box()["width"] > 1.8 * stage["width"]
    report.keyboard.press("Escape")
    expect(report.locator("#viewer")).to_be_hidden()


@pytest.mark.slow
def test_a_merged_file_against_the_truth(page, run, tmp_path):
    objects = [annotation(1, box(0, 0, 30, 30)), annotation(2, box(40, 30, 9, 9), 2)]
    truth = save(tmp_path / "truth.json", dataset(objects, ["b.png", "c.png"]))
    sos_ray.merge(run, merged := tmp_path / "merged.json")
    sos_ray.write_report(merged, tmp_path / "r", images=run.parent / "pool", truth=truth)
    kinds = [[shape["kind"] for shape in each["shapes"]] for each in pictures_of(tmp_path / "r")]
    assert kinds == [[], ["hit"], ["mistake", "miss"]] and sos_ray.score(merged, truth)["f1"] == 50
    page.goto((tmp_path / "r/index.html").as_uri())
    expect(page.locator("#score")).to_contain_text("All11 50%50%")
    page.get_by_label("Sort").select_option("errors")
    expect(page.locator("figcaption").first).to_contain_text("1 not in the truth1 missed")


def test_the_sample_is_bounded(run, tmp_path):
    sos_ray.write_report(run, tmp_path)
    assert sos_ray.write_report(run, tmp_path, sample=2)["shown"] == 2
    assert len(list(tmp_path.glob("assets/*.jpg"))) == 2


def test_it_spares_the_pool_and_other_pages(run, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for out in (run.parent / "pool/report", tmp_path):
        with pytest.raises(InputError):
            sos_ray.write_report(run, out)
    assert (tmp_path / "index.html").read_text() == "mine"
