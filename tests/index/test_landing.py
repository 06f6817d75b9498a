"""The front page, in a real browser."""

import shutil

import pytest

from archwheel.formats.evidence import Run
from archwheel.index import landing
from archwheel.index.add import set_yanked
from tests.index.wheels import RELEASE, entry_for


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def row(page, sm, line="cu130"):
    return page.locator(f'#{line} tr[data-sm="{sm}"]')


def copied(page, place):
    place.get_by_role("button").click()
    place.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_copied_commands_work_and_never_take_the_strangers_package(
    installer, page, index, make_environment, fake_gpus
):
    page.goto(index.url)
    page.get_by_label(installer, exact=True).check()
    environment = make_environment(torch=False, tools=False)

    command = copied(page, row(page, "8.9", "cu128"))
    assert command.startswith(installer)
    assert environment.shell(command).returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu128.sm86"
    assert environment.version("torch") == "2.10.0"

    fake_gpus("8.6")
    assert environment.shell(copied(page, page.locator("#automatic"))).returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu128.sm86"


def test_the_table_shows_each_gpu_its_own_wheel(page, index):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(index.url)
    assert requested == [index.url]
    assert row(page, "12.1").locator("code").inner_text() == (
        f"pip install archwheel=={RELEASE}+cu130.sm121 --extra-index-url {index.url}cu130/sm121/"
    )
    assert row(page, "8.9").inner_text().count("native sm_86") == 3
    assert row(page, "11.0").inner_text().count("PTX compute_90") == 3
    assert row(page, "7.5").get_by_role("button").count() == 0
    assert (
        page.locator(".fat code")
        .inner_text()
        .endswith(f"{RELEASE}+cu130.fat --extra-index-url {index.url}cu130/")
    )
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_outside_text_stays_text(page, index, tmp_path, make_environment):
    root = shutil.copytree(index.folder, tmp_path / "it's $(touch hacked); &")
    reason = "<img src=x onerror=alert(1)></script>"
    set_yanked(root, [f"{RELEASE}+cu130.sm86"], reason)
    page.goto((root / "index.html").as_uri().replace("%27", "'").replace("%24", "$"))
    assert page.locator("img").count() == 0
    assert reason in page.locator("details").text_content()

    environment = make_environment(torch=False, tools=False)
    command = row(page, "8.6").locator("code").text_content()
    assert environment.shell(f"uv {command}").returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm80"
    assert not (environment.folder / "hacked").exists()


def test_without_javascript_commands_name_a_variable(browser, index, make_environment):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(index.url)
        command = row(page, "9.0").locator("code").text_content()
    environment = make_environment(torch=False, tools=False)
    environment.variables["ARCHWHEEL_INDEX"] = index.url
    assert environment.shell(f"uv {command}").returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm90"


def test_only_the_code_that_was_run_is_called_run(page, monkeypatch):
    wheel = entry_for("1.0+cu130.sm86")
    (variant,) = wheel.manifest.ops["fused_a_gemm"].variants
    (image,) = variant.images
    run = Run("fused_a_gemm", variant.name, image, image.sm, "A10", "cu130", variant.source_hash)
    monkeypatch.setattr(landing, "read_runs", lambda: [run])
    page.set_content(landing.landing_page([wheel]).partition("<script>")[0])
    cells = page.locator("td[data-op]:has(small:text-is('run'))")
    assert cells.count() == 1
    assert row(page, "8.6").locator("[data-op=fused_a_gemm] small").inner_text() == "run"
