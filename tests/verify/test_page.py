"""The HTML report, in a real browser."""

from dataclasses import replace

import pytest

from archwheel.verify import Report
from archwheel.verify.names import printable
from archwheel.verify.report.html import render_html
from tests.verify.helpers import AWKWARD_PATH, verify


@pytest.fixture
def show(browser, cli, tmp_path):
    """Opens the page, and afterwards checks that it fetched nothing and logged no error."""
    page, path, events = browser.new_page(), tmp_path / "report.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def load(*arguments):
        if isinstance(arguments[0], Report):
            path.write_text(render_html(arguments[0], kernels=True))
        else:
            cli(*arguments, "--html", path)
        page.goto(path.as_uri())
        return page

    yield load
    page.close()
    assert set(events) == {path.as_uri()}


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


def test_every_table_obeys_the_gpu_chooser(show, their_wheel, theirs):
    page = show(their_wheel, theirs / "hopper.so", "--arch", "9.0;12.1", "--kernels")
    page.select_option("#gpu", "9.0")
    assert page.locator("table:visible").count() == 6
    shown = page.locator(".sm:visible").evaluate_all("cells => cells.map(cell => cell.dataset.sm)")
    assert set(shown) == {"9.0"}
    assert "12.1" not in page.inner_text(".answers:visible") and "H100" in page.inner_text(
        ".answers:visible"
    )
    page.select_option("#status", label="Gaps only")
    assert sorted(visible_ops(page)) == ["toy::hidden", "toy::specific"]
    page.select_option("#gpu", "12.1")
    assert sorted(visible_ops(page)) == ["hopper.so", "toy::hidden", "toy::hopper", "toy::specific"]


def test_reasons_need_no_pointer_and_are_those_of_the_chosen_gpu(show, their_wheel):
    page = show(their_wheel, "--arch", "9.0;12.1", "--kernels")
    page.fill("#search", "hopper_kernel")
    assert "sm_90a runs on 9.0 only" in page.inner_text(".kernels tbody")
    page.select_option("#gpu", "9.0")
    assert "runs on" not in page.inner_text(".kernels tbody")
    page.fill("#search", "no such words")
    assert page.is_visible("#nothing")


def test_back_and_reload_keep_filters_and_rows_together(show, their_wheel):
    page = show(their_wheel, "--arch", "9.0;12.1")
    page.select_option("#gpu", "12.1")
    page.fill("#search", "toy::hopper")
    before = visible_ops(page)
    assert "toy::hopper" in before and "toy::portable" not in before
    page.goto("about:blank")
    for come_back in page.go_back, page.reload:
        come_back()
        assert (page.input_value("#gpu"), page.input_value("#search")) == ("12.1", "toy::hopper")
        assert visible_ops(page) == before


def test_page_names_the_package_and_no_local_folder(show, their_wheel, theirs):
    page = show(their_wheel, theirs / "hopper.so", "--arch", "9.0")
    assert page.title().startswith("toy 1.0, hopper.so: ")
    assert str(theirs) not in page.content()


@pytest.fixture
def long_report(their_wheel):
    report = verify(their_wheel, "8.6", "9.0", "12.0", "12.1")
    report.kernels = [
        replace(report.kernels[0], name=f"kernel_{number}_") for number in range(9000)
    ]
    return report


def test_of_9000_rows_few_are_laid_out_and_all_are_found(show, long_report):
    page = show(long_report)
    rows = page.locator(".kernels tbody tr")
    first_page = rows.count()
    assert 0 < first_page <= 200
    page.fill("#search", "kernel_8999_")
    assert rows.locator("summary").all_inner_texts() == ["kernel_8999_"]
    page.fill("#search", "")
    assert rows.count() == first_page
    page.click(".kernels button")
    assert rows.count() == 2 * first_page


@pytest.mark.parametrize(("width", "heading"), [(1280, "thead .sm"), (320, "h3")])
def test_headings_stay_in_view(show, long_report, width, heading):
    long_report.kernels[200:] = []
    page = show(long_report)
    page.set_viewport_size({"width": width, "height": 700})
    page.locator(".kernels tbody tr").nth(60).scroll_into_view_if_needed()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    bar, box = (
        page.locator(each).first.bounding_box() for each in ("#filters", f".kernels {heading}")
    )
    assert bar["y"] == 0 and box["y"] == pytest.approx(bar["height"], abs=1)


@pytest.mark.parametrize("width", [320, 800, 1400])
def test_every_sm_fits_the_screen(show, their_wheel, width):
    page = show(their_wheel)
    page.set_viewport_size({"width": width, "height": 700})
    assert page.inner_text("h1").startswith("No verdict")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    cells = page.locator(".ops tbody tr").first.locator(".sm, .why")
    edges = cells.evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert len(edges) > 10 and 0 < min(edges) <= max(edges) <= width
