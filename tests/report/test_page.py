"""The report, in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

import sos_ray
from sos_ray.errors import InputError
from tests.support.tools import annotation, box, dataset, make_pool, make_run, program, save

HOSTILE = "<img src=x onerror=document.title='run'>\"&.png"
CATEGORY = "</title></svg><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    base = tmp_path_factory.mktemp("report")
    folder = make_pool(base / "pool", [HOSTILE, "b.png", "c.png"])
    (folder / "<b>phone.heic").touch()
    found = {
        "b.png": [box(0, 0, 30, 30), box(2, 2, 9, 9) | {"parent": 0, "score": 0.6}],
        "c.png": [box(40, 0, 9, 9)],
    }
    content = dataset([annotation(1, box(5, 5, 9, 9))], [HOSTILE], categories=[CATEGORY])
    save(base / "a.json", content)
    return make_run(base / "run", folder, found, preset="bottom-up", model="model")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, run, tmp_path):
    sos_ray.write_report(run, tmp_path, run.parent / "a.json")
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("requestfailed", lambda request: problems.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())
    yield page
    assert problems == []


@pytest.mark.slow
def test_names_stay_text_and_failures_have_causes(page):
    expect(page.locator(".name").first).to_have_text(HOSTILE)
    assert page.locator("svg .originals title").text_content() == CATEGORY
    assert page.title() == "sos-ray: run"
    expect(page.locator("#failures")).to_contain_text("<b>phone.heic.heic files are not read")
    expect(page.locator("#dropped")).to_contain_text("Score under the floor6")


@pytest.mark.slow
def test_layers_sorting_and_filters(page):
    shapes = page.locator("svg .pseudo path:visible")
    page.get_by_label("Sort").select_option("most")
    expect(page.locator(".name")).to_have_text(["b.png", "c.png", HOSTILE])
    page.get_by_label("Level").select_option("1")
    expect(shapes).to_have_count(1)
    page.get_by_label("Level").select_option("")
    page.get_by_label("Score from").fill("0.7")
    expect(shapes).to_have_count(2)
    page.get_by_label("Pseudo masks").uncheck()
    expect(shapes).to_have_count(0)
    prompts = page.locator("svg .prompts").first
    expect(prompts).to_have_css("display", "none")
    page.get_by_label("Prompts").check()
    expect(prompts).not_to_have_css("display", "none")
    page.get_by_label("Name or category").fill("SCRIPT")
    expect(page.locator("figure:visible .name")).to_have_text([HOSTILE])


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
