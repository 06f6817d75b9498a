"""`archwheel install` with real pip and real uv against loopback servers."""

import base64
import importlib.metadata
import json
import shlex
import shutil

import pytest

from archwheel.index.add import set_yanked
from tests.index.environments import serving
from tests.index.wheels import RELEASE, our_wheel, publish_unverified, torch_wheel

both_installers = pytest.mark.parametrize("installer", ["pip", "uv"])
PIP = {"pip": "pip install", "uv": "uv pip install"}


@both_installers
def test_takes_the_right_slice_then_switches_and_keeps_the_real_torch(
    installer, make_environment, index, fake_gpus
):
    environment = make_environment()
    fake_gpus("9.0")
    first = environment.archwheel("install", "--index", index.url, "--installer", installer)
    assert first.returncode == 0, first.stderr
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm90"

    # sm86 sorts below sm90, so no upgrade would take it. The index and installer are remembered.
    fake_gpus("8.6")
    second = environment.archwheel("install")
    assert second.returncode == 0, second.stderr
    assert ("-m pip install" in second.stderr) == (installer == "pip")
    assert second.stdout.endswith(f"installed archwheel {RELEASE}+cu130.sm86\n")
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm86"
    assert environment.version("torch") == importlib.metadata.version("torch")


def test_a_bare_name_would_take_the_strangers_higher_version(make_environment, index):
    """The trap that the exact pins avoid is really set."""
    environment = make_environment(tools=False)
    environment.shell(f"pip install archwheel --extra-index-url {index.url}cu130/sm86/")
    assert environment.version("archwheel") == "99.0"


@both_installers
def test_the_fat_root_offers_nothing_but_the_fat_wheel(installer, make_environment, index):
    environment = make_environment(torch=("2.11.0", "13.0"), tools=False)
    index.requests.clear()
    result = environment.shell(f"{PIP[installer]} archwheel --index-url {index.url}cu130/")
    assert result.returncode == 0, result.stderr
    assert environment.version("archwheel") == f"{RELEASE}+cu130.fat"
    assert any(path.endswith(".whl.metadata") for path in index.requests)


@both_installers
def test_a_torch_conflict_fails_loudly_in_the_installer(installer, make_environment, index):
    environment = make_environment(torch=("2.10.0", "12.8"), tools=False)
    line = f"{PIP[installer]} archwheel torch==2.10.0 --index-url {index.url}cu130/"
    result = environment.shell(line)
    assert result.returncode != 0
    assert "torch>=2.11" in result.stdout + result.stderr
    assert environment.version("archwheel") is None


@both_installers
def test_an_old_torch_is_replaced_only_on_request(installer, make_environment, index):
    environment = make_environment(torch=("2.9.1", "12.8"))
    refusal = environment.archwheel("install", "--index", index.url, "--arch", "8.6")
    assert refusal.returncode == 1
    assert "needs torch 2.10 or later, not 2.9.1" in refusal.stderr
    assert "nox -s build -- --arch 8.6" in refusal.stderr
    assert (environment.version("torch"), environment.version("archwheel")) == ("2.9.1", RELEASE)

    (fix,) = [line for line in refusal.stderr.splitlines() if "--replace-torch" in line]
    assert environment.shell(f"{fix} --installer {installer}").returncode == 0
    assert environment.version("torch") == "2.11.0"
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm86"


@both_installers
def test_replacing_a_cpu_torch_of_the_same_release_really_does(installer, make_environment, index):
    environment = make_environment(torch=("2.11.0+cpu", None))
    options = ["--arch", "8.6", "--replace-torch", "--installer", installer]
    result = environment.archwheel("install", "--index", index.url, *options)
    assert result.returncode == 0, result.stderr
    assert environment.version("torch") == "2.11.0"


@both_installers
def test_a_cuda_12_torch_gets_the_cuda_12_wheel(installer, make_environment, index, fake_gpus):
    fake_gpus("8.6")
    environment = make_environment(torch=("2.11.0+cu128", "12.8"))
    environment.variables["UV_UPGRADE"] = environment.variables["PIP_UPGRADE"] = "1"
    result = environment.archwheel("install", "--index", index.url, "--installer", installer)
    assert result.returncode == 0, result.stderr
    assert environment.version("archwheel") == f"{RELEASE}+cu128.sm86"
    assert environment.version("torch") == "2.11.0+cu128"


@both_installers
def test_a_vendors_prerelease_of_torch_counts_as_its_release(installer, make_environment, tmp_path):
    """To an installer, 2.11.0a0 does not meet torch>=2.11."""
    version = f"{RELEASE}+cu130.sm86"
    publish_unverified(tmp_path / "index", [our_wheel(tmp_path, version, requires=["helper"])])
    environment = make_environment(torch=("2.11.0a0+git1a2b", "13.0"))
    options = ["--arch", "8.6", "--installer", installer]
    result = environment.archwheel("install", "--index", tmp_path / "index", *options)
    assert result.returncode == 0, result.stderr
    installed = map(environment.version, ("archwheel", "torch", "helper"))
    assert list(installed) == [version, "2.11.0a0+git1a2b", "3.0"]


def test_an_old_driver_with_no_torch_gets_cuda_12_throughout(make_environment, index, fake_gpus):
    fake_gpus("8.6", driver="570.86.10", cuda=(12, 8))
    environment = make_environment(torch=False)
    assert environment.archwheel("install", "--index", index.url).returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu128.sm86"
    assert environment.version("torch") == "2.10.0"


def test_cuda_visible_devices_narrows_the_choice(make_environment, index, fake_gpus):
    fake_gpus("8.6", "9.0")
    environment = make_environment(torch=False)
    command = ("install", "--index", index.url, "--dry-run")
    assert "+cu130.fat " in environment.archwheel(*command).stdout
    environment.variables["CUDA_VISIBLE_DEVICES"] = "1"
    assert "+cu130.sm90 " in environment.archwheel(*command).stdout


def test_a_dry_run_changes_nothing_and_its_command_works(make_environment, index, tmp_path):
    folder = shutil.copytree(index.folder, tmp_path / "it's my $index; #1")
    environment = make_environment(torch=False)
    result = environment.archwheel("install", "--index", folder, "--arch", "sm_89", "--dry-run")
    assert environment.version("archwheel") == RELEASE
    assert not (environment.prefix / "share").exists()
    assert shlex.split(result.stdout)[-3:-1] == [
        f"archwheel=={RELEASE}+cu130.sm86",
        "--find-links",
    ]
    assert environment.shell(result.stdout).returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm86"


def test_it_survives_being_replaced_by_a_release_with_other_modules(make_environment, tmp_path):
    publish_unverified(tmp_path / "index", [our_wheel(tmp_path, "7.0+cu130.sm86")])
    environment = make_environment(torch=False)
    result = environment.archwheel("install", "--index", tmp_path / "index", "--arch", "8.6")
    assert result.returncode == 0, result.stderr
    assert not (environment.site / "archwheel/errors.py").exists()
    record = json.loads((environment.prefix / "share/archwheel/index.json").read_text())
    assert record == {"schema": 1, "index": (tmp_path / "index").as_uri() + "/"}


def test_a_copy_that_shadows_the_new_wheel_is_reported(make_environment, index, tmp_path):
    environment = make_environment(torch=False)
    shutil.copytree(environment.site / "archwheel", tmp_path / "checkout/archwheel")
    environment.variables["PYTHONPATH"] = str(tmp_path / "checkout")
    result = environment.archwheel("install", "--index", index.url, "--arch", "8.6")
    assert result.returncode == 0
    assert f"Python finds archwheel in {tmp_path}/checkout/archwheel" in result.stderr


def test_an_installer_that_is_set_to_install_elsewhere_is_caught(make_environment, index, tmp_path):
    environment = make_environment(torch=False)
    environment.variables["PIP_TARGET"] = str(tmp_path / "elsewhere")
    options = ["--arch", "8.6", "--installer", "pip"]
    result = environment.archwheel("install", "--index", index.url, *options)
    assert result.returncode == 3
    assert f"which is not {RELEASE}+cu130.sm86" in result.stderr


def test_a_registry_torch_of_another_cuda_line_is_caught(make_environment, index, tmp_path):
    torch_wheel(tmp_path / "registry/torch", "3.0.0", "14.0")
    environment = make_environment(torch=False)
    with serving(tmp_path / "registry") as registry:
        environment.main_index = registry.url
        result = environment.archwheel("install", "--index", index.url, "--arch", "8.6")
    assert result.returncode == 1
    assert "torch 3.0.0 uses CUDA 14.0; run this again with --replace-torch" in result.stderr


@both_installers
def test_reinstall_restores_a_lost_file(installer, make_environment, index, release_files):
    environment = make_environment(torch=("2.11.0", "13.0"), tools=False).put(release_files[2])
    (environment.site / "archwheel/py.typed").unlink()
    options = ["--arch", "8.6", "--reinstall", "--installer", installer]
    assert environment.archwheel("install", "--index", index.url, *options).returncode == 0
    assert (environment.site / "archwheel/py.typed").exists()
    assert environment.version("torch") == "2.11.0"


@both_installers
def test_changed_bytes_on_the_server_are_refused(installer, make_environment, tmp_path):
    version = f"{RELEASE}+cu130.sm86"
    publish_unverified(tmp_path / "index", [our_wheel(tmp_path, version)])
    our_wheel(tmp_path / "index/files", version, extra={"archwheel/other.py": b""})
    environment = make_environment(torch=("2.11.0", "13.0"))
    with serving(tmp_path / "index") as server:
        options = ["--arch", "8.6", "--installer", installer]
        result = environment.archwheel("install", "--index", server.url, *options)
    assert result.returncode == 3
    assert "hash" in result.stderr.lower()
    assert environment.version("archwheel") == RELEASE


@both_installers
def test_a_yanked_release_is_passed_over_but_its_pin_still_works(
    installer, make_environment, tmp_path
):
    root = tmp_path / "index"
    publish_unverified(root, [our_wheel(tmp_path, f"{v}+cu130.fat") for v in ("1.0", "1.1")])
    set_yanked(root, ["1.1"], "wrong results")
    environment = make_environment(torch=("2.11.0", "13.0"), tools=False)
    install = f"{PIP[installer]} --index-url {root.as_uri()}/cu130/"
    assert environment.shell(f"{install} archwheel").returncode == 0
    assert environment.version("archwheel") == "1.0+cu130.fat"
    assert "wrong results" in environment.shell(f"{install} archwheel==1.1+cu130.fat").stderr
    assert environment.version("archwheel") == "1.1+cu130.fat"


def test_a_password_is_used_but_neither_logged_nor_recorded(make_environment, index):
    environment = make_environment(torch=False)
    login = "Basic " + base64.b64encode(b"team:s3cr@t").decode()
    with serving(index.folder, login) as server:
        refused = environment.archwheel("install", "--index", server.url, "--arch", "8.6")
        url = server.url.replace("://", "://team:s3cr%40t@")
        result = environment.archwheel("install", "--index", url, "--arch", "8.6")
    assert refused.returncode == 3
    assert "HTTP 401; put user:password@ in the URL" in refused.stderr
    assert result.returncode == 0, result.stderr
    record = (environment.prefix / "share/archwheel/index.json").read_text()
    assert "s3cr" not in result.stdout + result.stderr + record
