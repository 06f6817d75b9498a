"""A wheel that is not installed is held against its own name and requirements."""

import re
import subprocess
from collections import Counter

import pytest

from archwheel.verify.loading import families
from tests.verify.helpers import verify
from tests.verify.loading_kit import (
    IN_TORCH,
    LINK_TORCH,
    OTHER_EM,
    TORCH,
    WITH_NEW_STRING,
    WITH_OLD_STRING,
    for_machine,
    outcome,
    package,
)
from tests.verify.packages import CPU, wheel_of


def test_bare_wheel_with_an_executable_stack_names_the_newest_glibc(kit):
    path = wheel_of(kit.folder, "toy", package(kit.extension("puts", "-Wl,-z,execstack")))
    report = verify(path, "9.0", ops=False)
    assert report.ok and "to 2.40 (for its executable stack)" in report.notes[0]


@pytest.mark.parametrize(
    ("needed", "file", "wheel", "verdict", "code"),
    [
        (IN_TORCH, "core.abi3.so", {}, "runs", None),
        ("cpuinfo_get_packages", "core.abi3.so", {}, "runs", None),
        ("_Z11launch_gemmPfi", "core.abi3.so", {}, "broken", "undefined-symbol"),
        ("_ZN4base4initEv", "core.abi3.so", {"requires": ["base"]}, "runs", None),
        (
            "pthread_cond_clockwait",
            "core.so",
            {"tag": f"py3-none-manylinux1_{CPU}"},
            "gap",
            "platform-tag",
        ),
        ("secure_getenv", "core.so", {"tag": f"py3-none-manylinux1_{CPU}"}, "runs", None),
        ("puts", "core.so", {"tag": "py3-none-linux_ppc64le"}, "broken", "platform-tag"),
        (
            "puts",
            f"core.cpython-312-{CPU}-linux-gnu.so",
            {"tag": f"cp39-abi3-linux_{CPU}"},
            "broken",
            "python-tag",
        ),
        (
            "puts",
            f"core.cpython-312-{CPU}-linux-gnu.so",
            {"tag": f"cp312-cp312-linux_{CPU}"},
            "runs",
            None,
        ),
        (WITH_NEW_STRING, "core.so", {"version": "1+torch2.4cxx11abiFALSE"}, "broken", "abi-tag"),
        (WITH_NEW_STRING, "core.so", {"version": "1+torch2.4cxx11abiTRUE"}, "runs", None),
        (WITH_OLD_STRING, "core.so", {"requires": ["torch>=2.7"]}, "broken", "abi-tag"),
        (WITH_OLD_STRING, "core.so", {"requires": ["torch>=2.4"]}, "runs", None),
        ("puts", "core.so", {"version": "1+cu128"}, "broken", "cuda-tag"),
        ("puts", "core.so", {"requires": ["nvidia-cuda-runtime-cu12"]}, "broken", "cuda-tag"),
    ],
)
def test_bare_wheel_against_its_name_and_requirements(kit, needed, file, wheel, verdict, code):
    path = wheel_of(kit.folder, "toy", {f"toy/{file}": kit.extension(needed, *LINK_TORCH)}, **wheel)
    found, causes = outcome(path)
    assert (found, list(causes)) == (verdict, [code] if code else [])


@pytest.mark.parametrize("library", ["libc10.so", "libtorch_cpu.so"])
def test_a_bare_wheel_may_use_each_family_of_functions_that_torch_exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", TORCH / "lib" / library])
    names = re.findall(r" T (\S+)", listing.decode())
    known = families.TORCH_SYMBOL, families.AMBIENT_SYMBOL, families.TORCH_THIRD_PARTY_SYMBOL
    unknown = (name for name in names if not any(each.match(name) for each in known))
    starts = Counter(re.sub("^_ZNK?", "", name)[:6] for name in unknown)
    assert len(names) > 500
    assert not {start for start, count in starts.items() if count >= 30}


def test_a_bare_wheel_may_use_what_torchs_python_headers_declare():
    def exports(*flags):
        command = ["nm", "-Dp", "--defined-only", *flags, TORCH / "lib/libtorch_python.so"]
        return re.findall(r"(?m)^\w+ \w ([^(\n]*)", subprocess.check_output(command, text=True))

    headers = "".join(each.read_text() for each in (TORCH / "include/torch/csrc").rglob("*.h"))
    declared = set(re.findall(r"TORCH_PYTHON_API[^;({]*?(\w+)[;(]", headers))
    names = [raw for raw, name in zip(exports(), exports("-C"), strict=True) if name in declared]
    assert "ParameterClass" in names
    assert not [name for name in names if not families.TORCH_SYMBOL.match(name)]


@pytest.mark.parametrize(("minor", "codes"), [(28, ["platform-tag"]), (34, [])])
def test_old_tag_beside_a_wheel_that_needs_as_new_a_glibc(kit, monkeypatch, minor, codes):
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(kit.folder / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    files = {"toy/core.so": kit.extension("pthread_cond_clockwait")}
    wheels = [
        wheel_of(kit.folder, "toy", files, tag=f"py3-none-manylinux2014_{CPU}"),
        wheel_of(kit.folder, "app", {}, tag=f"py3-none-manylinux_2_{minor}_{CPU}"),
    ]
    (listed := kit.folder / "requirements.txt").write_text("\n".join(map(str, wheels)))
    assert list(outcome(listed)[1]) == codes


def test_bare_wheel_says_what_it_cannot_show(kit):
    path = wheel_of(kit.folder, "toy", package(kit.extension(IN_TORCH, *LINK_TORCH)))
    (note,) = verify(path, "9.0", ops=False).notes
    assert all(each in note for each in ("only an environment", "torch", "libcudart.so.13"))


def test_a_wheel_is_not_for_the_cpu_that_it_only_cross_compiles_for(kit):
    core = kit.extension()
    other = for_machine(core, OTHER_EM)
    path = wheel_of(kit.folder, "toy", package(core) | {"toy/stubs/core.abi3.so": other})
    assert outcome(path) == ("runs", {})
    assert verify(path, "9.0", ops=False).inputs[0].cpus == (CPU,)
    _, causes = outcome(wheel_of(kit.folder, "toy", package(core, extra=other)))
    assert list(causes) == ["platform-tag"]
