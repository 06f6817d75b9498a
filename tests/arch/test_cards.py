import pytest

from archwheel.arch.cards import card_table
from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError

WRITTEN = {
    "5.0": "GeForce GTX 750 Ti|NVIDIA GeForce 940MX|Quadro K2200|GTX 960M",
    "5.2": "Tesla M40 24GB|GeForce GTX TITAN X|gtx980ti|GRID M60-8Q",
    "5.3": "Jetson Nano|NVIDIA Tegra X1",
    "6.0": "Tesla P100-PCIE-16GB",
    "6.1": "P40|GTX 1080 Ti|1080Ti|NVIDIA TITAN X (Pascal)|TITAN Xp COLLECTORS EDITION|P106-100"
    "|GeForce GTX 1060 6GB|GeForce GTX 1070 with Max-Q Design",
    "7.0": "V100|Tesla V100-SXM2-32GB|Tesla V100S-PCIE-32GB|NVIDIA TITAN V"
    "|GRID V100DX-32C|Tesla PG503-216|TITAN V CEO Edition",
    "7.2": "Jetson Xavier NX|Xavier",
    "7.5": "Tesla T4|Quadro RTX 6000|NVIDIA GeForce GTX 1660 SUPER|NVIDIA T1000 8GB|TITAN RTX",
    "8.0": "A800|NVIDIA A100-SXM4-80GB|NVIDIA A100 80GB PCIe|8xA100|DGX A100|GRID A100D-40C"
    "|NVIDIA A100-SXM4-40GB MIG 1g.5gb|a100-80g",
    "8.6": "RTX 3060|NVIDIA GeForce RTX 3080 Ti Laptop GPU|NVIDIA RTX A6000|A6000|3090|2x RTX 3090"
    "|NVIDIA A10G|NVIDIA A10-24Q|GeForce RTX\u2122 3070|RTX 2050|rtx_3090_ti",
    "8.7": "Orin (nvgpu)|Jetson Orin Nano Super|Jetson AGX Orin 64GB",
    "8.9": "NVIDIA RTX 6000 Ada Generation|NVIDIA RTX 4000 SFF Ada Generation|RTX 4090 D|L40S"
    "|NVIDIA GeForce RTX 4070 Ti SUPER|NVIDIA RTX 2000 Ada Generation Laptop GPU",
    "9.0": "H20|NVIDIA H20-3e|NVIDIA H100 80GB HBM3|H100 NVL|NVIDIA GH200 144G HBM3e"
    "|GPU 0: NVIDIA H100 PCIe (UUID: GPU-5e1f0a7c-11aa)|name, compute_cap\nNVIDIA H800, 9.0"
    "|H100 x8|nvidia-h100-mega-80gb|NVIDIA H100L-94C|NVIDIA H100 PCIe, 81559 MiB",
    "10.0": "NVIDIA B200|GB200 NVL72",
    "10.3": "NVIDIA B300 SXM6 AC",
    "11.0": "NVIDIA Thor|Jetson AGX Thor",
    "12.0": "RTX 5070 Ti|NVIDIA GeForce RTX 5090 D v2|RTX 6000 Blackwell"
    "|NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition|RTX 6000 Pro"
    "|NVIDIA RTX PRO 5000 72GB Blackwell",
    "12.1": "NVIDIA GB10|Spark",
}


def targets(text):
    return " ".join(map(str, parse_arch_list(text).targets))


@pytest.mark.parametrize("sm", WRITTEN)
def test_names_as_people_and_nvidia_smi_write_them(sm):
    names = WRITTEN[sm].split("|")
    assert {name: targets(name) for name in names} == dict.fromkeys(names, sm)


def test_every_name_in_the_tables_means_its_own_gpu():
    shown = [(name, sm) for sm, info in sm_table().items() for name in info.cards]
    for name, sm in [*shown, *(card[:2] for card in card_table())]:
        assert targets(name) == str(sm), name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("50 60 70 80 90", "5.0 6.0 7.0 8.0 9.0"),
        ("GTX 1080 Ti RTX 3060 H100 80", "6.1 8.0 8.6 9.0"),
        ("H100 90a T4 Ada", "7.5 8.9 9.0"),
        ("A100 80GB Ada", "8.0 8.9"),
        ("RTX 5070 Ti+PTX", "12.0"),
    ],
)
def test_blanks_still_separate(text, expected):
    assert targets(text) == expected


@pytest.mark.parametrize(
    ("text", "candidates"),
    [
        ("RTX 6000", ["Quadro RTX 6000 (7.5)", "RTX 6000 Ada (8.9)", "PRO 6000 Blackwell (12.0)"]),
        ("TITAN X", ["GTX TITAN X (5.2)", "TITAN X Pascal (6.1)"]),
        ("titan", ["TITAN V (7.0)", "TITAN RTX (7.5)"]),
        ("Jetson", ["Jetson AGX Orin (8.7)"]),
    ],
)
def test_ambiguous_name_is_refused_with_its_candidates(text, candidates):
    with pytest.raises(InputError) as refusal:
        parse_arch_list(text)
    assert all(each in str(refusal.value) for each in candidates)


@pytest.mark.parametrize("text", ["Z100", "A1001", "RTX 9090", "A1080GB", "GeForce 920M"])
def test_unknown_card_is_not_taken_for_a_similar_one(text):
    with pytest.raises(InputError, match="query-gpu") as refusal:
        parse_arch_list(text)
    assert "did you mean" not in str(refusal.value)


def test_only_a_named_machine_brings_its_cpu():
    arch = parse_arch_list("DGX Spark; GH200; H100; rtx3060; GeForce RTX 5070 Ti; 10.0")
    assert arch.cpus == {Sm(9, 0): "aarch64", Sm(12, 1): "aarch64"}
    assert sorted(arch.machines.values()) == ["DGX Spark", "GH200", "RTX 3060", "RTX 5070 Ti"]
    assert parse_arch_list("12.1").cpus == {}
