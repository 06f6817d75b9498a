"""The public functions on CPU tensors, which the reference serves."""

import warnings

import pytest
import torch

from archwheel import ops
from archwheel.selftest.cases import assert_close, attention_inputs, gemm_inputs
from tests.ops.calls import (
    FIRST_ARGUMENT,
    OPS,
    call,
    expected,
    opaque_arguments,
    small_inputs,
    unnamed_faults,
)

each_op = pytest.mark.parametrize("op", OPS)


@each_op
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_cpu_tensors_are_served_silently_even_in_strict_mode(op, dtype, monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    inputs = small_inputs(op, "cpu", dtype=dtype)
    with warnings.catch_warnings(action="error"), torch.autocast("cpu"):
        result = call(op, inputs)
    assert result.dtype == dtype and result.is_contiguous()
    assert_close(result, expected(op, inputs))


@each_op
def test_each_bad_argument_is_named(op):
    assert unnamed_faults(op, small_inputs(op, "cpu"), None) == []


@each_op
def test_an_empty_batch(op):
    shape = call(op, small_inputs(op, "cpu")).shape
    assert call(op, small_inputs(op, "cpu", size=0)).shape == (0, *shape[1:])


@each_op
def test_out_may_be_a_strided_view_and_inputs_may_be_parameters_under_no_grad(op):
    inputs = small_inputs(op, "cpu")
    exact = expected(op, inputs)
    frame = torch.zeros((2 * len(exact), *exact.shape[1:]), dtype=torch.float16)
    out = frame[::2]
    inputs[FIRST_ARGUMENT[op]].requires_grad_()
    with torch.no_grad():
        assert call(op, inputs, out=out) is out
    assert_close(out, exact)
    assert not frame[1::2].any()


@each_op
@pytest.mark.parametrize("backend", ["cuda", "cuda:sm80", "triton"])
def test_forcing_a_gpu_back_end_on_the_cpu_says_why(op, backend, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ops.BackendError, match="the tensors are on cpu"):
        call(op, small_inputs(op, "cpu"), backend=backend)


@each_op
def test_meta_tensors_give_the_shape(op):
    inputs = small_inputs(op, "cpu")
    meta = {name: v.to("meta") if hasattr(v, "to") else v for name, v in inputs.items()}
    result = call(op, meta)
    assert result.is_meta and result.shape == expected(op, inputs).shape


def test_lengths_may_be_tensors_as_max_returns_them():
    inputs = small_inputs("sink_attention", "cpu")
    typed = {"max_seqlen_k": inputs["seqlens_k"].max(), "window": 2**40, "scale": 1 / 8}
    assert torch.equal(ops.sink_attention(**inputs | typed), ops.sink_attention(**inputs))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bias_is_added_whatever_the_number_of_rows(compiled):
    torch.compiler.reset()
    run = torch.compile(ops.fused_a_gemm, fullgraph=True, backend="aot_eager", disable=not compiled)
    for rows in (3, 17):
        x, weight, bias = gemm_inputs(rows, 64, 128, bias=True, device="cpu").values()
        assert_close(run(x, weight, bias=bias), x.float() @ weight.float().T + bias)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_8_bit_cache_stands_for_its_entries_times_their_scales(compiled):
    torch.compiler.reset()
    run = torch.compile(
        ops.sink_attention, fullgraph=True, backend="aot_eager", disable=not compiled
    )
    inputs = attention_inputs([(4, 40), (1, 9)], float8=True, dtype=torch.float32, device="cpu")
    k_scale, v_scale = inputs.pop("k_scale"), inputs.pop("v_scale")
    for scales in [(k_scale, v_scale), (0.03, v_scale[0]), (k_scale[:1], None)]:
        factors = [torch.as_tensor(1.0 if each is None else each).view(-1, 1) for each in scales]
        wide = {name: inputs[name].float() * by for name, by in zip("kv", factors, strict=True)}
        result = run(**inputs, k_scale=scales[0], v_scale=scales[1])
        torch.testing.assert_close(result, ops.sink_attention(**inputs | wide))


@each_op
def test_one_compiled_graph_serves_every_size(op):
    torch.compiler.reset()
    compiled = torch.compile(getattr(ops, op), fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (5, 7, 19):
        inputs = small_inputs(op, "cpu", size)
        with torch.compiler.set_stance("default" if size == 5 else "fail_on_recompile"):
            assert torch.equal(compiled(**inputs), call(op, inputs))


def test_compiled_calls_keep_out_their_options_and_their_errors():
    torch.compiler.reset()
    compiled = torch.compile(ops.sink_attention, fullgraph=True, backend="aot_eager")
    inputs = small_inputs("sink_attention", "cpu") | {"window": 9, "scale": 0.3}
    out = torch.zeros_like(inputs["q"])
    compiled(**inputs, out=out)
    assert torch.equal(out, ops.sink_attention(**inputs))
    with pytest.raises(ValueError, match="`sinks` must have shape"):
        compiled(**inputs | {"sinks": inputs["sinks"][1:]})
    with pytest.raises(Exception, match="`q` requires grad"):
        compiled(**inputs | {"q": inputs["q"].requires_grad_()})


@each_op
def test_opcheck(op):
    arguments = opaque_arguments(op, small_inputs(op, "cpu"), None)
    report = torch.library.opcheck(getattr(torch.ops.archwheel_dispatch, op), arguments)
    assert set(report.values()) == {"SUCCESS"}
