"""A real browser, whose pages may raise no error and ask for nothing from the network."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.tools import program

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 760}
HOSTILE = "<img src=x onerror=document.title='run'>\"&.png"
CATEGORY = "</title></svg><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(params=[WIDE, NARROW], ids=["wide", "narrow"])
def page(browser, request):
    context = browser.new_context(viewport=request.param, has_touch=request.param == NARROW)
    page, problems = context.new_page(), []
    context.on("weberror", lambda error: problems.append(error.error))
    local = "file:", "http://127.0.0.1:"
    context.on("request", lambda each: each.url.startswith(local) or problems.append(each.url))
    yield page
    assert problems == [] and page.title() != "run"
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param["width"]
    if folder := os.environ.get("SOS_RAY_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"))
    context.close()
