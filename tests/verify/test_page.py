"""The HTML report, in a real browser."""

import pytest

from archwheel.verify.names import printable
from tests.verify.helpers import AWKWARD_PATH


@pytest.fixture
def show(browser, cli, tmp_path):
    """Opens the page, and afterwards checks that it fetched nothing and logged no error."""
    page, path, events = browser.new_page(), tmp_path / "report.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def load(*arguments):
        cli(*arguments, "--html", path)
        page.goto(path.as_uri())
        return page

    yield load
    page.close()
    assert events == [path.as_uri()]


def visible_ops(page):
    return page.locator(".ops tbody tr:visible th code").all_inner_texts()


def test_gaps_come_first_and_the_filters_combine(show, their_wheel):
    page = show(their_wheel, "--arch", "9.0;12.1")
    assert page.inner_text("h1").startswith("FAIL on 9.0 (H100), 12.1")
    gaps = ["toy::specific", "toy::hidden", "toy::hopper"]
    assert visible_ops(page)[:3] == gaps and len(visible_ops(page)) == 10
    page.select_option("#status", label="Gaps only")
    assert visible_ops(page) == gaps
    page.fill("#search", "SM_120A  only")
    page.press("#search", "Enter")
    assert visible_ops(page) == ["toy::specific"]
    assert page.inner_text("#count") == "1 of 11 rows"
    page.fill("#search", "")
    page.select_option("#status", "ptx")
    assert visible_ops(page) == ["toy::portable"]


def test_names_stay_text(show, awkward_wheel):
    page = show(awkward_wheel, "--arch", "8.6", "--kernels")
    assert visible_ops(page) == [printable(AWKWARD_PATH)]
    assert r"<i>|\x1b[2J" in page.text_content(".kernels details")
    assert page.locator("main img, main i, main script, main a").count() == 0


def test_every_sm_on_a_phone(show, their_wheel):
    page = show(their_wheel)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.inner_text("h1").startswith("No verdict")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
