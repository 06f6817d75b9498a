"""The measurements, each made over HTTP as a user's client would see it."""

import asyncio
import json
import random
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import aiohttp
import httpx
import numpy as np

from benchmarks.serving.server import Server, ServerError
from benchmarks.serving.workload import Arrival, Workload

_TIMEOUT_S = 600
_COMPARED_TOKENS = 128


class Latencies(NamedTuple):
    first_token_s: list[float]
    between_tokens_s: list[float]


def post(server: Server, path: str, body: bytes = b"") -> tuple[httpx.Response, float]:
    """Also returns the seconds until the whole answer was there."""
    headers = {"Content-Type": "application/json"}
    # No TLS is used, and loading the certificates takes longer than a short request.
    with httpx.Client(timeout=_TIMEOUT_S, trust_env=False, verify=False) as client:
        start = time.perf_counter()
        response = client.post(server.url + path, content=body, headers=headers)
        seconds = time.perf_counter() - start
    if not response.is_success:
        raise ServerError(f"{path} answered {response.status_code}: {response.text}")
    return response, seconds


def seconds_to_complete(server: Server, prompts: list[list[int]], new_tokens: int) -> float:
    body = json.dumps(_request(prompts, new_tokens)).encode()
    response, seconds = post(server, "/v1/completions", body)
    _require_count(response.json()["usage"]["completion_tokens"], len(prompts) * new_tokens)
    return seconds


def sampled_logits(server: Server, workload: Workload) -> list[list[float]]:
    """Of a sample of the vocabulary, at each step of a completion that is the same on every side.

    vLLM reports them before it applies `allowed_token_ids`.
    """
    tokens = random.Random(0).sample(range(workload.size.vocab_size), _COMPARED_TOKENS)
    request = _request(workload.prompts(workload.batches[0]), workload.inspected_steps) | {
        "allowed_token_ids": tokens[:1],
        "logprob_token_ids": tokens,
        "logprobs": len(tokens),
        "return_tokens_as_token_ids": True,
    }
    response, _ = post(server, "/v1/completions", json.dumps(request).encode())
    steps = response.json()["choices"][0]["logprobs"]["top_logprobs"]
    return [[step[f"token_id:{token}"] for token in tokens] for step in steps]


def logit_distance(logits: list[list[float]], stock: list[list[float]]) -> float:
    """The median over the steps. Unrelated logits would give 1.41."""
    distances = np.linalg.norm(np.subtract(logits, stock), axis=1) / np.linalg.norm(stock, axis=1)
    return float(np.median(distances))


def stream_latencies(server: Server, arrivals: Sequence[Arrival]) -> Latencies:
    times = asyncio.run(_stream(server, arrivals))
    return Latencies(
        [each[1] - each[0] for each in times],
        [later - earlier for each in times for earlier, later in pairwise(each[1:])],
    )


async def _stream(server: Server, arrivals: Sequence[Arrival]) -> list[list[float]]:
    # aiohttp, because httpx takes several times as long for each chunk of a stream.
    async with aiohttp.ClientSession(
        server.url,
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(_TIMEOUT_S),
        read_bufsize=1 << 20,  # the first line repeats the prompt
    ) as session:
        return await asyncio.gather(*(_token_times(session, arrival) for arrival in arrivals))


async def _token_times(session: aiohttp.ClientSession, arrival: Arrival) -> list[float]:
    """When the request was sent, and then when each token came."""
    request = _request([arrival.prompt], arrival.new_tokens)
    request |= {"stream": True, "return_token_ids": True}
    await asyncio.sleep(arrival.second)
    times = [time.perf_counter()]
    async with session.post("/v1/completions", json=request, raise_for_status=True) as response:
        async for line in response.content:
            now = time.perf_counter()
            if line.startswith(b"data: {"):
                for choice in json.loads(line.removeprefix(b"data: ")).get("choices", ()):
                    times += [now] * len(choice["token_ids"])
    _require_count(len(times) - 1, arrival.new_tokens)
    return times


def _request(prompts: list[list[int]], new_tokens: int) -> dict[str, Any]:
    return {"prompt": prompts, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}


def _require_count(tokens: int, expected: int) -> None:
    if tokens != expected:
        raise ServerError(f"it generated {tokens} tokens in place of {expected}")
