import json
import tomllib
import zipfile
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

from archwheel.arch.sm import Sm
from archwheel.verify import verify_paths
from archwheel.verify.document import json_schema
from tests.binary.oracle import kernels_by_cuobjdump, kernels_by_reader

FACTS = tomllib.loads(Path(__file__).with_name("kernel_facts.toml").read_text())


def verify(wheel, *targets, **options):
    return verify_paths([wheel], list(map(Sm.from_dotted, targets)), jobs=2, **options)


def statuses(report, library, name_has, sm):
    return Counter(
        row.status[Sm.from_dotted(sm)]
        for row in report.kernels
        if row.library == library and name_has in row.name
    )


@pytest.mark.parametrize("package", FACTS)
def test_kernel_facts(public_wheel, package):
    expected = {
        (library, name_has, sm, status): count
        for library, kernels in FACTS[package].items()
        for name_has, sms in kernels.items()
        for sm, counts in sms.items()
        for status, count in counts.items()
    }
    report = verify(public_wheel(package), *{key[2] for key in expected}, ops=False)
    assert {key: statuses(report, *key[:3])[key[3]] for key in expected} == expected


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_torchvision_passes(public_wheel, cpu):
    report = verify(public_wheel("torchvision==0.29.1", cpu), "8.6", "12.1")
    (nms,) = (op for op in report.ops if op.name == "torchvision::nms")
    assert report.ok
    assert list(nms.status.values()) == ["native", "native"]
    assert report.inputs[0].cpus == (cpu,)


def test_vllm_lacks_the_fused_a_gemm_off_hopper(public_wheel):
    report = verify(public_wheel("vllm==0.17.0"), "8.6", "9.0", "10.3", "12.1")
    document = json.loads(report.to_json(kernels=True))
    jsonschema.validate(document, json.loads(json_schema()))
    (op,) = (op for op in document["ops"] if op["name"] == "_C::dsv3_fused_a_gemm")
    assert op["status"] == {"8.6": "missing", "9.0": "native", "10.3": "missing", "12.1": "missing"}
    assert document["ok"] is False


def test_cutlass_kernels_for_another_architecture_are_stubs_though_large(public_wheel):
    report = verify(public_wheel("vllm==0.17.0"), "10.0", "12.0", ops=False)
    mla = "vllm/_C.abi3.so", "Sm100FmhaMlaKernelTmaWarpspecialized"
    assert set(statuses(report, *mla, "10.0")) == {"native"}
    assert set(statuses(report, *mla, "12.0")) == {"stub"}


def test_cuda_11_wheel_from_pascal_to_blackwell(public_wheel):
    wheel = public_wheel("cupy-cuda11x==13.6.0")
    for driver, beyond_hopper in (520, "ptx"), (470, "missing"):
        report = verify(wheel, "6.1", "7.5", "8.6", "12.0", driver=driver)
        assert {tuple(row.status.values()) for row in report.libraries} == {
            ("native", "native", "native", beyond_hopper)
        }


def test_pascal_stubs_match_those_of_volta(public_wheel):
    report = verify(public_wheel("bitsandbytes==0.50.2"), "6.0", "7.0", ops=False)
    rows = [row for row in report.kernels if row.library.endswith("cuda118.so")]
    assert {tuple(row.status.values()) for row in rows} == {("native", "native"), ("stub", "stub")}


def test_nvidia_library_with_one_fatbin_per_architecture_passes(public_wheel):
    report = verify(public_wheel("nvidia-cublas-cu11==11.11.3.6"), "8.6", "9.0")
    assert report.ok
    assert [row.judged_by_kernels for row in report.libraries] == [True, True]


@pytest.mark.parametrize(
    ("package", "library"),
    [
        ("vllm==0.17.0", "vllm/_moe_C.abi3.so"),
        ("vllm==0.35.0", "vllm/_C_stable_libtorch.abi3.so"),
        ("bitsandbytes==0.50.2", "bitsandbytes/libbitsandbytes_cuda118.so"),
        ("bitsandbytes==0.50.2", "bitsandbytes/libbitsandbytes_cuda130.so"),
    ],
)
def test_reader_agrees_with_cuobjdump(public_wheel, tmp_path, package, library):
    with zipfile.ZipFile(public_wheel(package)) as wheel:
        path = Path(wheel.extract(library, tmp_path))
    ours, theirs = kernels_by_reader(path), kernels_by_cuobjdump(path)
    path.unlink()
    assert len(theirs) > 1000
    assert ours == theirs
