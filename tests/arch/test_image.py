import pytest
from torch.cuda import DEVICE_REQUIREMENT

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm

ORIN = Sm(8, 7)


def runs(image, device, cuda=None):
    return Image.from_name(image).runs_on(Sm.from_number(device), cuda)


def test_cubins_run_where_torch_says():
    for code, devices in DEVICE_REQUIREMENT.items():
        for device in set(DEVICE_REQUIREMENT) - {101}:
            assert runs(f"sm_{code}", device, (13, 0)) == (device in devices), (code, device)


@pytest.mark.parametrize("image", ["sm_80", "sm_86"])
def test_orin_takes_other_cubins_only_from_cuda_13_2(image):
    answers = [runs(image, 87, cuda) for cuda in (None, (12, 8), (13, 1), (13, 2), (14, 0))]
    assert answers == [False, False, False, True, True]
    assert "only if CUDA 13.2 or later" in Image.from_name(image).reach_for(ORIN)


@pytest.mark.parametrize(
    ("image", "device"),
    [("sm_87", 89), ("sm_72", 75), ("sm_101", 103), ("sm_101f", 103), ("sm_100f", 101)],
)
def test_no_cuda_takes_these_across_platforms(image, device):
    assert not runs(image, device, (13, 4))


def test_thor_is_one_gpu_under_both_numbers():
    assert all(runs(f"sm_{code}a", device) for code in (101, 110) for device in (101, 110))
    assert Image.from_name("sm_101").reach == "sm_101 runs on 11.0 only"


def test_orin_falls_back_to_ptx():
    cubin, ptx = images = [Image.from_name("sm_86"), Image.from_name("compute_80")]
    assert choose_image(images, ORIN) == ptx
    assert choose_image(images, ORIN, (13, 2)) == cubin
