"""ARCHWHEEL_MOE_ACTIVATIONS, in transformers. tests/integrations/vllm has vLLM's side."""

import pytest
import torch

from archwheel.errors import InputError
from archwheel.integrations.activations import moe_activations
from archwheel.ops.activations import VARIABLE
from tests.integrations.gpt_oss import left_padded, load_ours, token_errors


@pytest.mark.parametrize(
    ("typed", "meant"), [("mxfp8", "mxfp8"), (" MXFP8\n", "mxfp8"), ("", None), ("Off", None)]
)
def test_case_and_spaces_do_not_matter(typed, meant, monkeypatch):
    monkeypatch.setenv(VARIABLE, typed)
    assert moe_activations() == meant


@pytest.mark.parametrize("typed", ["1", "fp8", "mxfp4"])
def test_another_value_stops_the_load(typed, checkpoint, monkeypatch):
    monkeypatch.setenv(VARIABLE, typed)
    with pytest.raises(InputError, match=f"{VARIABLE}='{typed}' .* Set it to mxfp8"):
        load_ours(checkpoint)


def test_it_changes_a_long_prompts_logits_a_little_and_a_short_ones_not(checkpoint, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    plain = load_ours(checkpoint, dtype=torch.float32)
    monkeypatch.setenv(VARIABLE, "mxfp8")
    narrow = load_ours(checkpoint, dtype=torch.float32)
    short, long = (left_padded(length)["input_ids"] for length in (8, 128))
    assert torch.equal(narrow(short).logits, plain(short).logits)
    assert 1e-3 < token_errors(narrow(long).logits, plain(long).logits).median() < 0.1
