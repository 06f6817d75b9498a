"""The serving benchmark on a toy model, with the plugin standing in for stock."""

import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks.serving.client import logit_distance
from benchmarks.serving.server import ServerError
from benchmarks.serving.step_profile import IDLE, OTHER, by_part, count_decode_steps, split_time
from tests.integrations.vllm.engine import ROOT


def test_it_measures_the_sides_that_start_and_reports_the_one_that_does_not(tmp_path):
    results = tmp_path / "results.json"
    options = ["--enforce-eager", '--compilation-config={"custom_ops":["none"]}', "--block-size=16"]
    command = ["-m", "benchmarks.serving", "--tiny", "--repeats=1", f"--json={results}"]
    run = subprocess.run(
        [sys.executable, *command, "--", "--max-num-batched-tokens=32", *options],
        cwd=ROOT,
        env=os.environ | {"STAND_IN_FOR_STOCK": "1"},
        stderr=subprocess.PIPE,
        text=True,
    )
    print(run.stderr)
    assert run.returncode == 1
    assert "stock, humming failed" in run.stderr and "(--moe-backend)" in run.stderr
    rows = json.loads(results.read_text())["rows"]
    assert all(row.keys() == {"archwheel", "stock"} for row in rows.values())
    assert rows["Distance from stock's logits"]["archwheel"] == 0
    assert rows["Prefill, 2 x 8, tokens/s"]["archwheel"] > 0
    assert rows["Time between tokens, 99th percentile, ms"]["stock"] > 0
    assert {"A step's attention, µs", "A step's attention, 2 x 8, µs"} <= rows.keys()


def test_mxfp8_moves_the_logits_a_little(checkpoint):
    options = {"compilation_config": {"custom_ops": ["none"]}, "kv_cache_memory_bytes": 32 << 20}
    command = ["benchmarks.mxfp8_logits", checkpoint, "--prompts=1", "--tokens=300"]
    output = subprocess.check_output(
        [sys.executable, "-m", *command, f"--options={json.dumps(options)}"], cwd=ROOT, text=True
    )
    assert 0 < float(re.search(r"the logits move by (\S+)", output)[1]) < 0.2


def test_the_distance_is_relative_to_stock():
    assert logit_distance([[3, 5], [0, 9], [6, 8]], [[3, 4], [3, 4], [6, 8]]) == pytest.approx(0.2)


@pytest.mark.parametrize("other", ["1(900)_generation_7(7)", "0(0)_generation_7(7)"])
def test_a_profile_holds_only_steps_in_which_the_whole_batch_decodes(other):
    def step(name, category="user_annotation"):
        return {"cat": category, "name": f"execute_context_{name}"}

    whole = "0(0)_generation_8(8)"
    events = [step(whole), step(whole, "gpu_user_annotation"), step(whole)]
    assert count_decode_steps(events, 8) == 2
    for wrong in [*events, step(other)], []:
        with pytest.raises(ServerError, match="8 requests decode"):
            count_decode_steps(wrong, 8)


def test_a_steps_parts_sum_to_its_span_though_kernels_overlap():
    work = [
        ("archwheel::sink_attention::sm90a::decode_kernel", 0, 10),
        ("archwheel::mxfp4_moe::sorted::gemm_kernel", 6, 14),
        ("Memset", 8, 1),
        ("archwheel::fused_a_gemm::sm90::ring_kernel", 25, 7),
        ("triton_red_fused_moe_forward_rms_norm", 32, 2),
    ]
    events = [{"cat": "kernel", "name": name, "ts": ts, "dur": dur} for name, ts, dur in work]
    assert by_part(split_time([*events, {"cat": "cpu_op", "name": "aten::mm"}])) == {
        "cache write": 0,
        "attention": 10,
        "experts, with routing": 10,
        "projections, router and head": 7,
        OTHER: 2,
        IDLE: 5,
    }


@pytest.mark.parametrize(
    ("ours", "stocks"),
    [
        ("routing_norm_kernel", "nvjet_sm90_tst_64x8_64x16_1x1_h_bz_splitK_bias_TNT"),
        ("norm_kernel", "triton_red_fused_fused_add_rms_norm_0"),
        ("write_kernel", "void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>"),
        ("archwheel::mxfp4_moe::direct::plan_kernel", "_combined_routing_compute_pow2"),
    ],
)
def test_the_same_work_counts_as_the_same_part_on_both_sides(ours, stocks):
    assert by_part({ours: 1}) == by_part({stocks: 1})
