"""`vllm serve` on the CPU, asked over HTTP on a Unix socket."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import torch

from benchmarks.gpt_oss_checkpoint import write_checkpoint
from tests.integrations.gpt_oss import NO_ROUTING, assert_within_rounding
from tests.integrations.vllm.engine import ROOT, random_prompts, stock_logits

START_SECONDS = 600
OPTIONS = (
    "--skip-tokenizer-init",
    "--enforce-eager",
    '--compilation-config={"custom_ops":["none"]}',
    "--max-model-len=128",
    "--max-num-seqs=4",
    "--max-num-batched-tokens=32",
    "--block-size=16",
    "--kv-cache-memory-bytes=32M",
    "--max-logprobs=-1",
    "--logprobs-mode=raw_logits",
)


@contextmanager
def serving(model, folder, *options):
    """The server's log goes to standard output."""
    socket = folder / "http"
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, "--uds", socket]
    # The second keeps the chat front end from downloading its vocabulary.
    folders = dict.fromkeys(["VLLM_CACHE_ROOT", "TIKTOKEN_ENCODINGS_BASE"], str(folder))
    with subprocess.Popen(
        [*command, *OPTIONS, *options],
        cwd=ROOT,
        env=os.environ | folders | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{ROOT}"},
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as server:
        try:
            yield server, socket
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def wait_until_ready(server, client):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            return client.get("/health").raise_for_status()
        time.sleep(1)
    raise AssertionError("the server did not start")


def test_completions_have_stock_transformers_logits(tmp_path, capfd):
    model = tmp_path / "model"
    write_checkpoint(model, NO_ROUTING)
    prompts, vocabulary = random_prompts((3, 40)), range(NO_ROUTING.vocab_size)
    request = {
        "prompt": prompts,
        "max_tokens": 6,
        "temperature": 0,
        "logprobs": len(vocabulary),
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }
    with serving(model, tmp_path) as (server, socket):
        transport = httpx.HTTPTransport(uds=str(socket))
        with httpx.Client(base_url="http://localhost", transport=transport, timeout=300) as client:
            wait_until_ready(server, client)
            response = client.post("/v1/completions", json=request)

    assert response.is_success, response.text
    choices = response.json()["choices"]
    logits = [
        [[step[f"token_id:{token}"] for token in vocabulary] for step in steps]
        for steps in (choice["logprobs"]["top_logprobs"] for choice in choices)
    ]
    expected = stock_logits(model, prompts, [choice["token_ids"] for choice in choices])
    assert_within_rounding(torch.tensor(logits), expected)
    assert "archwheel serves gpt-oss's attention and experts" in capfd.readouterr().out


def test_an_unsupported_flag_stops_it_with_the_fix(checkpoint, tmp_path, capfd):
    with serving(checkpoint, tmp_path, "--kv-cache-dtype=fp8_e5m2") as (server, _):
        assert server.wait(START_SECONDS) != 0
    assert "(--kv-cache-dtype). Start without that" in capfd.readouterr().out
