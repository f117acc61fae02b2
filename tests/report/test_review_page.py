"""Each job of the review page, in a real browser: by mouse and by keyboard, wide and narrow."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from benchmarks.reviewer import serving
from sos_ray.formats import coco
from tests.support.browser import CATEGORY
from tests.support.orchard import Orchard
from tests.support.tools import load, make_run

pytestmark = pytest.mark.slow


class Person:
    """Does the same things with either hand."""

    def __init__(self, page, by_keyboard):
        self.page, self.by_keyboard = page, by_keyboard

    def settle(self):
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false")

    def press(self, key, label, then_wait=True):
        scope = self.page.locator("#viewer[open]")
        scope = scope if scope.count() else self.page
        button = scope.get_by_role("button", name=label, exact=True)
        expect(button).to_be_enabled()
        self.page.keyboard.press(key) if self.by_keyboard else button.click()
        if then_wait:
            self.settle()

    def use(self, target):
        target.press("Enter") if self.by_keyboard else target.click()

    def type_name(self, name):
        self.page.locator("#naming input").fill(name)
        self.use(self.page.get_by_role("button", name="Save"))
        self.settle()

    def name(self, name):
        self.press("n", "New class…", then_wait=False)
        self.type_name(name)

    def sees(self, text):
        expect(self.page.locator("#tally")).to_contain_text(text)


@pytest.fixture
def orchard(tmp_path):
    orchard = Orchard(tmp_path)
    (orchard.pool / "<b>phone.heic").touch()
    make_run(orchard.run, orchard.pool, orchard.found)
    return orchard


@pytest.fixture
def start(orchard, page):
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(serving(orchard.run, "--out", orchard.folder / "out.json"))
            page.goto(server.address)
            Person(page, False).settle()
            return server

        yield start


def written(person, orchard):
    person.use(person.page.locator("#write"))
    expect(person.page.locator("#written")).to_contain_text("Wrote")
    content = load(orchard.folder / "out.json")
    titles = {each["id"]: each["name"] for each in content["categories"]}
    return [each | {"class": titles[each["category_id"]]} for each in content["annotations"]]


@pytest.mark.parametrize("by_keyboard", [False, True], ids=["mouse", "keyboard"])
def test_groups_questions_and_classes_with_a_crash_midway(page, orchard, start, by_keyboard):
    server, person, groups = start(), Person(page, by_keyboard), page.locator(".group")
    count, size = groups.count(), groups.first.get_by_role("button").count()
    person.use(groups.first.get_by_role("button").first)
    person.name(CATEGORY)
    person.sees(f"{size - 1} confirmed, 1 wrong")
    person.press("x", "Wrong")
    expect(groups).to_have_count(count - 2)
    person.press("z", "Undo")
    person.sees(f"{size - 1} confirmed, 1 wrong")
    expect(groups).to_have_count(count - 1)

    person.press("q", "Questions")
    shown = page.locator("#question").inner_html()
    person.press("1", CATEGORY)
    assert page.locator("#question").inner_html() != shown
    person.press("z", "Undo")
    assert page.locator("#question").inner_html() == shown
    person.name("fig")
    person.press("2", "fig")
    person.press("s", "Skip")
    person.press("x", "Wrong")
    person.sees(f"{size + 1} confirmed, 2 wrong")

    server.process.kill()
    server.process.wait()
    shown = page.locator("#question").inner_html()
    person.press("x", "Wrong")
    expect(page.get_by_role("alert")).to_contain_text("was not saved")
    assert page.locator("#question").inner_html() == shown
    start()
    person.sees(f"{size + 1} confirmed, 2 wrong")
    expect(page.locator("#quality")).to_contain_text("Precision")

    person.use(page.get_by_label(f"Rename {CATEGORY}"))
    person.type_name("Fig")
    expect(page.locator("#classes tbody th")).to_have_text(["fig"])
    person.use(page.locator("#failures summary"))
    expect(page.locator("#failures")).to_contain_text("<b>phone.heic.heic files are not read")
    annotations = written(person, orchard)
    assert {each["class"] for each in annotations} == {"fig"}
    assert sum(coco.CONFIRMED in each for each in annotations) == size + 1


@pytest.mark.parametrize("by_keyboard", [False, True], ids=["mouse", "keyboard"])
def test_correcting_a_picture(page, orchard, start, by_keyboard):
    start()
    person, rows = Person(page, by_keyboard), page.locator("#viewer .masks button")
    person.press("p", "Pictures")
    page.get_by_label("Name", exact=True).fill("00 ")
    page.wait_for_url(lambda url: "search=00" in url)
    expect(page.locator("#count")).to_have_text("8 images, page 1 of 1")
    person.use(page.get_by_label("Open 000.png"))
    person.press("ArrowRight", "Next")
    expect(page.locator("#viewer h2")).to_have_text("001.png (2 of 8)")
    page.keyboard.press("ArrowDown") if by_keyboard else rows.first.click()
    person.press("x", "Wrong")
    expect(rows.last).to_contain_text("Rejected")
    person.press("c", "Confirm")
    expect(rows.first).to_contain_text("Confirmed")

    # The cap has left out the lowest row of masks, whose middle one begins at (100, 80).
    if by_keyboard:
        for key in ["a", "ArrowRight", *["ArrowDown"] * 5, "Enter"]:
            page.keyboard.press(key)
    else:
        where = "svg => new DOMPoint(105, 85).matrixTransform(svg.getScreenCTM()).toJSON()"
        point = page.locator("#viewer .picture").evaluate(where)
        page.mouse.click(point["x"], point["y"])
    expect(page.locator("#viewer .stage .candidate").first).to_be_attached()
    person.settle()
    page.keyboard.press("ArrowUp") if by_keyboard else rows.last.click()
    person.press("o", "Object, no name")
    person.name("fig")
    shown = rows.filter(has_not_text="Rejected").count()
    person.press("f", "Finish image")
    person.sees("1 wrong, 1 image finished")
    page.reload()
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
    person.settle()
    person.press("Escape", "Close")
    expect(page.locator("figure", has_text="001.png")).to_contain_text("Finished")

    page.locator("#find").select_option("both")
    confirmed = [each for each in written(person, orchard) if coco.CONFIRMED in each]
    assert len(confirmed) == shown > 2 and len({each["image_id"] for each in confirmed}) == 1
    (added,) = (each for each in confirmed if each["class"] == "fig")
    assert added["bbox"][:2] == [100, 80]


def test_a_tab_undoes_its_own_actions_alone(page, start):
    server, other = start(), page.context.new_page()
    other.goto(server.address)
    for person in (Person(page, True), Person(other, True)):
        person.settle()
        person.press("q", "Questions")
        person.press("x", "Wrong")
    page.reload()
    person = Person(page, True)
    person.sees("2 wrong")
    person.press("z", "Undo")
    person.sees("1 wrong")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
