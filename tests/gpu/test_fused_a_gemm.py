import math

import pytest
import torch

from archwheel import ops
from archwheel.selftest.cases import assert_close, gemm_inputs

pytestmark = pytest.mark.op("fused_a_gemm")

DEEPSEEK = [(2112, 7168), (2048, 2048), (2624, 6144), (1536, 128), (7168, 384)]
AWKWARD = [(64, 64), (192, 320), (64, 16448), (20032, 64), (4160, 4160), (128, 0)]


def check(inputs, backend):
    assert_close(ops.fused_a_gemm(**inputs, backend=backend), ops.reference.fused_a_gemm(**inputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("n", "k"), DEEPSEEK + AWKWARD)
def test_every_m_matches_float32(backend, n, k, dtype):
    for m in range(1, 17):
        check(gemm_inputs(m, n, k, dtype=dtype, seed=m), backend)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("n", "k"), [(5120, 2880), (2880, 4096), (201088, 2880), (128, 0)])
def test_gpt_oss_projections_with_a_bias(backend, n, k, dtype):
    for m in (1, 16):
        check(gemm_inputs(m, n, k, bias=True, dtype=dtype), backend)


def test_every_length_of_the_last_step(backend):
    for k in range(64, 4096 + 1, 64):
        check(gemm_inputs(k // 64 % 16 + 1, 64, k), backend)


def inside_nan(tensor):
    """The same values as a view into a larger tensor that is otherwise NaN."""
    rows, columns = tensor.shape
    frame = tensor.new_full((rows + 17, columns + 72), math.nan)
    return frame, frame[1 : rows + 1, 8 : columns + 8].copy_(tensor)


@pytest.mark.parametrize("m", [1, 7, 9, 16])
def test_strided_rows_and_nothing_beyond_them(backend, m):
    inputs = gemm_inputs(m, 192, 1088)
    expected = ops.reference.fused_a_gemm(**inputs)
    frame, out = inside_nan(expected.bfloat16().zero_())
    x, weight = (inside_nan(tensor)[1] for tensor in inputs.values())
    assert ops.fused_a_gemm(x, weight, out=out, backend=backend) is out
    assert_close(out, expected)
    assert frame.isnan().sum() == frame.numel() - out.numel()


@pytest.mark.parametrize("name", ["x", "weight"])
def test_rows_that_all_share_one_address(backend, name):
    inputs = gemm_inputs(9, 128, 1088)
    check(inputs | {name: inputs[name][:1].expand_as(inputs[name])}, backend)


def test_sizes_where_a_variant_changes_its_ring(backend):
    one_block_each = 16 * torch.cuda.get_device_properties().multi_processor_count // 64 * 64
    for n in (one_block_each, one_block_each + 64):
        for k in (448, 512, 576, 1024, 1088, 8256):
            for m in (8, 9):
                check(gemm_inputs(m, n, k), backend)


def test_rows_past_four_gibibytes(backend):
    inputs = gemm_inputs(3, 64, 128)
    stride = 2**31 // 60 // 8 * 8
    weight = torch.empty_strided((64, 128), (stride, 1), dtype=torch.bfloat16, device="cuda")
    check(inputs | {"weight": weight.copy_(inputs["weight"])}, backend)


@pytest.mark.parametrize("name", ["x", "weight"])
def test_misaligned_rows_are_refused_by_name(backend, name):
    inputs = gemm_inputs(4, 64, 64)
    inputs[name] = torch.nn.functional.pad(inputs[name], (1, 0))[:, 1:]
    with pytest.raises(ValueError, match=f"`{name}` must .* 16-byte"):
        ops.fused_a_gemm(**inputs, backend=backend)


def test_a_nan_token_spoils_only_its_own_row(backend):
    inputs = gemm_inputs(10, 128, 512)
    expected = ops.reference.fused_a_gemm(**inputs)
    inputs["x"][9] = math.nan
    result = ops.fused_a_gemm(**inputs, backend=backend)
    assert_close(result[:9], expected[:9])
    assert result[9].isnan().all()


def test_back_to_back_calls_wait_for_each_other(backend):
    """Each call reads the last one's output and overwrites its input, with no gap between them."""
    inputs = gemm_inputs(16, 2048, 2048)
    buffers = [inputs["x"].clone(), torch.empty_like(inputs["x"])]

    def chain(after_each):
        buffers[0].copy_(inputs["x"])
        for step in range(40):
            source, target = buffers[step % 2], buffers[1 - step % 2]
            ops.fused_a_gemm(source, inputs["weight"], out=target, backend=backend)
            after_each()

    chain(torch.cuda.synchronize)
    one_at_a_time = buffers[0].clone()
    assert one_at_a_time.isfinite().all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain(lambda: None)
    for _ in range(10):
        graph.replay()
        assert torch.equal(buffers[0], one_at_a_time)


def test_the_weight_may_come_from_the_previous_call(backend):
    inputs = gemm_inputs(16, 1024, 7168)
    tokens = gemm_inputs(8, 64, 1024, seed=1)["x"]
    weight = tokens.new_empty((64, 1024))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        weight.zero_()
        ops.fused_a_gemm(**inputs, out=weight[:16], backend=backend)
        result = ops.fused_a_gemm(tokens, weight, backend=backend)
    for _ in range(10):
        graph.replay()
        assert_close(result, ops.reference.fused_a_gemm(tokens, weight))


@pytest.mark.sanitizer
@pytest.mark.parametrize(("m", "n", "k"), [(1, 64, 64), (8, 64, 10304), (13, 128, 8256)])
def test_small_sizes_that_wrap_the_ring(backend, m, n, k):
    check(gemm_inputs(m, n, k, bias=m > 1), backend)
