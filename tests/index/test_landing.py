"""The front page, in a real browser."""

import shutil

import pytest

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.evidence import Run
from archwheel.index import landing
from archwheel.index.add import set_yanked
from tests.index.environments import Bucket, serving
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


def show(page, entries):
    page.set_content(landing.landing_page(entries).partition("<script>")[0])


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
    assert row(page, "9.0").locator("code").inner_text() == (
        f"pip install archwheel=={RELEASE}+cu130.sm90 "
        f"--find-links {index.url}cu130/sm90/archwheel/index.html"
    )
    assert row(page, "8.9").inner_text().count("native sm_86") == 3
    assert row(page, "7.5").get_by_role("button").count() == 0
    assert f"{RELEASE}+cu130.fat --find-links" in page.locator(".fat code").inner_text()
    assert all(word in row(page, "12.0").inner_text() for word in ("RTX 50 series", "RTX 5080"))


def test_an_arm_machine_is_offered_arm_wheels_only(page):
    x86, arm = (entry_for("1.0+cu130.fat", f"linux_{cpu}") for cpu in ("x86_64", "aarch64"))
    show(page, [x86])
    for sm in ("8.7", "11.0", "12.1"):
        assert row(page, sm).locator(".native, .ptx, code").count() == 0
        assert "no Arm wheel" in row(page, sm).inner_text()
    assert "For x86-64 CPUs" in row(page, "9.0").inner_text()
    assert "Not for GH200" in row(page, "9.0").inner_text()

    show(page, [x86, arm])
    assert "For Arm CPUs" in row(page, "12.1").inner_text()
    assert row(page, "11.0").inner_text().count("PTX compute_90") == 3
    assert "For x86-64 and Arm CPUs" in row(page, "9.0").inner_text()
    assert "Not for" not in row(page, "9.0").inner_text()


def test_each_project_has_commands_that_work_from_a_bucket(
    page, foreign, root, command, release_files, make_environment
):
    long_name = "a_project_with_a_name_that_is_longer_than_any_phone_is_wide"
    wheels = [*foreign.slices("8.6", requires=["torch==2.11.*"]), foreign.wheel(long_name)]
    assert command("add", *wheels, release_files[0])[0] == 0
    environment = make_environment(torch=False, tools=False)
    with serving(root, handler=Bucket) as bucket:
        page.goto(f"{bucket.url}index.html")
        page.get_by_label("uv", exact=True).check()
        assert page.locator("nav a").count() == 3
        for line in ("acme-cu130-torch211", f"{long_name.replace('_', '-')}-cu130"):
            assert "all of it has code for this GPU" in row(page, "8.9", line).inner_text()
            assert environment.shell(copied(page, row(page, "8.9", line))).returncode == 0
    installed = map(environment.version, ("acme", long_name, "torch"))
    assert list(installed) == ["1.0+sm86", "1.0", "2.11.0"]
    assert_fits_a_phone(page)


def assert_fits_a_phone(page):
    page.locator("summary").click()
    for width in (320, 850):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_fits_a_phone(page, index):
    page.goto(index.url)
    assert_fits_a_phone(page)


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


@pytest.mark.parametrize(("ptx", "device", "tested"), [(False, Sm(8, 6), 1), (True, Sm(9, 0), 0)])
def test_only_code_that_ran_on_that_very_gpu_is_called_tested(
    ptx, device, tested, page, monkeypatch
):
    wheel = entry_for("1.0+cu130.sm86")
    (variant,) = wheel.manifest.ops["fused_a_gemm"].variants
    image = Image(Sm(8, 6), ptx=ptx)
    run = Run("fused_a_gemm", variant.name, image, device, "GPU", "cu130", variant.source_hash)
    monkeypatch.setattr(landing, "read_runs", lambda: [run])
    show(page, [wheel])
    for place in (page, row(page, "8.6").locator("[data-op=fused_a_gemm]")):
        assert place.get_by_text("tested on this GPU", exact=True).count() == tested
    assert row(page, "8.6").get_by_text("not tested on this GPU").count() == 3 - tested
