"""`index add --variants`, with the real uv choosing."""

import json

import pytest

from tests.index.environments import serving
from tests.index.pages import check_index, snapshot
from tests.index.wheels import our_wheel, publish_unverified


@pytest.fixture
def uv_takes(root, make_environment):
    """uv_takes("8.6") is the targets of the wheel that a bare `uv pip install` gave, or None."""
    environment = make_environment(torch=False, tools=False)

    def install(sm, cuda="13.0", name="acme"):
        environment.run("uv", "pip", "uninstall", name)
        environment.variables["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = sm
        environment.variables["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = cuda
        with serving(root) as server:
            options = f"--preview-features wheel-variants --index-url {server.url}cu130/variants/"
            result = environment.shell(
                f"uv pip install {name} {options} --exclude-newer 2999-01-01"
            )
        manifests = list(environment.site.glob(f"{name}-*/archwheel.json"))
        assert bool(manifests) == (result.returncode == 0), result.stderr
        return json.loads(manifests[0].read_text())["targets"] if manifests else None

    return install


def test_uv_picks_the_slice_by_gpu_and_driver(foreign, root, command, uv_takes):
    slices = foreign.slices("8.6;9.0")
    code, output = command("add", *slices, "--variants")
    assert code == 0
    assert "experimental: wheel variants for uv are in cu130/variants/" in output
    check_index(root)
    assert [uv_takes(sm) for sm in ("8.6", "8.9", "9.0")] == [["8.6"], ["8.6"], ["9.0"]]
    assert [uv_takes("12.0"), uv_takes("8.0"), uv_takes("8.6", cuda="12.8")] == [None] * 3

    before = snapshot(root)
    assert command("add", *slices, "--variants")[0] == command("add", *slices)[0] == 0
    assert snapshot(root) == before
    command("yank", "1.0+sm86")
    assert uv_takes("8.6") is None


def test_code_for_one_sm_alone_is_left_out_where_uv_would_stretch_it(foreign, command, uv_takes):
    code, output = command("add", *foreign.slices("9.0;12.0"), "--variants")
    assert code == 0
    assert "left out of the variants, since uv would give it to SM 12.1 too" in output
    assert [uv_takes("12.1"), uv_takes("9.0")] == [None, ["9.0"]]


def test_variants_can_be_added_to_what_is_published(foreign, command, uv_takes):
    wheel = foreign.wheel(parts=("hopper",))
    assert command("add", wheel)[0] == command("add", wheel, "--variants")[0] == 0
    assert uv_takes("9.0") == ["9.0"]


def test_pip_takes_the_wheel_that_serves_every_gpu(root, tmp_path, make_environment):
    wheels = [our_wheel(tmp_path, f"1.0+cu130.{name}") for name in ("fat", "sm86")]
    publish_unverified(root, wheels, variants=True)
    environment = make_environment(torch=("2.11.0", "13.0"), tools=False)
    environment.variables["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = "8.6"
    environment.variables["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = "13.0"

    def targets(installer):
        line = f"{installer} archwheel --no-deps --index-url {root.as_uri()}/cu130/variants/"
        result = environment.shell(line)
        assert result.returncode == 0, result.stderr
        return json.loads((environment.site / "archwheel/_native/manifest.json").read_text())[
            "targets"
        ]

    assert len(targets("pip install")) > 5
    assert targets("uv pip install --reinstall --preview-features wheel-variants") == ["8.6"]
