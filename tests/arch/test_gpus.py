import pytest

from archwheel.arch import gpus
from archwheel.arch.gpus import local_gpus
from archwheel.arch.sm import Sm


def test_reads_cards_and_driver(fake_gpus):
    fake_gpus("12.1", "8.6=NVIDIA A10", "8.6", driver="570.86.10", cuda=(12, 8))
    found = local_gpus()
    assert [gpu.name for gpu in found.gpus] == ["NVIDIA DGX Spark", "NVIDIA A10", "NVIDIA RTX 3090"]
    assert found.sms == (Sm(8, 6), Sm(12, 1))
    assert (found.driver, found.driver_major, found.driver_cuda) == ("570.86.10", 570, (12, 8))
    assert found.absent_because is None


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        ("1", [1]),
        ("2, 0", [2, 0]),
        ("0,-1,2", [0]),
        ("0,7,2", [0]),
        ("GPU-00000002", [2]),
        ("GPU-0000000", []),
        ("MIG-1", [1]),
        ("MIG-GPU-00000002-0000/1/0", [2]),
        ("MIG-9", []),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_honours_cuda_visible_devices(fake_gpus, monkeypatch, setting, indices):
    fake_gpus("8.0", "8.6", "9.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    found = local_gpus()
    assert [gpu.index for gpu in found.gpus] == indices
    assert ("CUDA_VISIBLE_DEVICES" in (found.absent_because or "")) == (not indices)


def test_says_when_cuda_may_number_gpus_differently(fake_gpus, monkeypatch):
    fake_gpus("8.6", "9.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    assert "PCI_BUS_ID" in local_gpus().notes[0]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert local_gpus().notes == ()


def test_a_lost_gpu_spares_the_others(fake_gpus):
    fake_gpus("lost", "9.0")
    found = local_gpus()
    assert found.sms == (Sm(9, 0),)
    assert "GPU is lost" in found.notes[0]


def test_tells_no_driver_from_a_broken_one_and_from_no_card(fake_gpus, monkeypatch, tmp_path):
    fake_gpus()
    assert "no usable GPU" in local_gpus().absent_because
    fake_gpus("8.6", driver=None)
    assert "Driver Not Loaded" in local_gpus().absent_because
    monkeypatch.setattr(gpus, "NVML_LIBRARY", str(tmp_path / "absent.so"))
    assert "no NVIDIA driver" in local_gpus().absent_because
