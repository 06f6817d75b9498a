"""Warnings, strict mode and stepping down, on a host with an 8.6 and a 9.0 GPU by name only."""

import warnings

import pytest
import torch

from archwheel import ops
from archwheel.errors import InputError
from archwheel.ops import dispatcher, loader
from tests.ops.calls import forget_choices
from tests.ops.wheels import setup_with

CAPABILITIES = [(8, 6), (9, 0), (9, 0)]


@pytest.fixture(autouse=True)
def mixed_host(monkeypatch):
    forget_choices(monkeypatch)
    monkeypatch.setattr(loader, "setup", lambda: setup_with("sm_86 sm_121"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: CAPABILITIES[gpu.index])


def served_by(index, op="sink_attention", forced=None, triton_error=None):
    ran = []

    def triton():
        if triton_error:
            raise triton_error
        ran.append("triton")

    backends = dispatcher.Backends(ran.append, triton, lambda: ran.append("reference"), False)
    dispatcher.dispatch(op, torch.device("cuda", index), forced, {}, backends)
    (only,) = ran
    return only


def test_each_device_gets_its_own_choice_and_one_warning_per_op():
    with pytest.warns(ops.FallbackWarning) as caught:
        for _ in range(3):
            assert [served_by(index) for index in range(3)] == ["sm80", "triton", "triton"]
            assert served_by(1, "fused_a_gemm") == "reference"
    first_words = [" ".join(str(each.message).split()[1:4]) for each in caught]
    assert first_words == [
        "sink_attention on cuda:1",
        "sink_attention on cuda:2",
        "fused_a_gemm on cuda:1",
    ]
    assert all("not built for this GPU (SM 9.0)" in str(each.message) for each in caught)
    assert all("Fix: " in str(each.message) and each.filename == __file__ for each in caught)


@pytest.mark.parametrize("device", [1, "cuda:1", torch.device("cuda", 1)])
def test_support_answers_for_the_named_device(device):
    assert ops.support("sink_attention", "cuda:0").variant == "sm80"
    choice = ops.support("archwheel::sink_attention", device)
    assert choice.backend == "triton"
    assert "sm_86 runs on 8.6 and later 8.x" in str(choice)


def test_support_names_a_bad_argument():
    assert ops.support("mxfp4_moe", "cpu").backend == "reference"
    with pytest.raises(InputError, match="`device`"):
        ops.support("mxfp4_moe", "gpu")
    with pytest.raises(InputError, match="`op_name`"):
        ops.support("moe")


def test_strict_mode_refuses_every_time_but_not_a_chosen_back_end(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    for _ in range(2):
        with pytest.raises(ops.BackendError, match=r"(?s)STRICT forbids.*not built for this GPU"):
            served_by(1)
    with warnings.catch_warnings(action="error"):
        assert (served_by(0), served_by(1, forced="triton")) == ("sm80", "triton")
    monkeypatch.setenv("ARCHWHEEL_STRICT", "0")
    with pytest.warns(ops.FallbackWarning):
        assert served_by(1) == "triton"


def test_a_triton_that_fails_at_launch_is_rejected_from_then_on():
    error = RuntimeError("Failed to find C compiler.")
    with pytest.warns(ops.FallbackWarning, match="triton: .*C compiler.*Fix: ") as caught:
        assert served_by(1, triton_error=error) == "reference"
        assert served_by(1) == "reference"
    assert len(caught) == 1
    assert ops.support("sink_attention", 1).backend == "reference"
    with pytest.raises(ops.BackendError, match="C compiler"):
        served_by(1, forced="triton")


def test_running_out_of_memory_is_not_held_against_triton():
    with pytest.raises(torch.OutOfMemoryError):
        served_by(1, triton_error=torch.OutOfMemoryError("full"))
    assert ops.support("sink_attention", 1).backend == "triton"
