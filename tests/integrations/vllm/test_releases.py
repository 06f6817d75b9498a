"""The installed vLLM under a later version's name, as it is and with an interface changed."""

import logging
import os

import pytest
from vllm.config import KernelConfig
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4Config
from vllm.model_executor.models import ModelRegistry
from vllm.v1.attention.backend import AttentionImpl

from archwheel.errors import ToolchainError
from archwheel.integrations.vllm import LOG_NAME, register
from archwheel.integrations.vllm.attention import SinkAttentionBackend


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(logging.getLogger(LOG_NAME), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger(LOG_NAME), "propagate", False)
    return lambda: [message for message in caplog.messages if "tested with" in message]


def test_a_tested_release_starts_in_silence(warnings):
    register()
    assert warnings() == []


@pytest.mark.parametrize("release", ["0.99.0", "1.0.0rc1.dev3+g1a2b.cu130"])
def test_a_newer_release_starts_with_one_warning(release, pretend_installed, warnings):
    pretend_installed("vllm", release)
    register()
    register()
    (warning,) = warnings()
    assert release in warning


def test_a_function_that_we_only_call_may_gain_an_option(pretend_installed, warnings, monkeypatch):
    pretend_installed("vllm", "0.99.0")
    monkeypatch.setattr(
        type(ModelRegistry), "register_model", lambda self, model_arch, model_cls, new=None: None
    )
    register()
    assert len(warnings()) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda patch: patch.setattr(AttentionImpl, "forward", lambda self, batch: None),
            r"AttentionImpl\.forward no longer takes \(layer, query",
        ),
        (
            lambda patch: patch.setattr(GptOssMxfp4Config, "_make_moe_method", None),
            "_make_moe_method no longer takes",
        ),
        (
            lambda patch: patch.setattr(
                type(ModelRegistry), "register_model", lambda self, model_arch, model_cls, new: None
            ),
            "register_model no longer takes",
        ),
        (
            lambda patch: (
                patch.delattr(KernelConfig, "moe_backend"),
                patch.delitem(KernelConfig.__dataclass_fields__, "moe_backend"),
            ),
            r"KernelConfig\.moe_backend is gone",
        ),
        (
            lambda patch: patch.delattr("vllm.v1.attention.backend.CommonAttentionMetadata"),
            "no attribute 'CommonAttentionMetadata'",
        ),
        (
            lambda patch: patch.setattr(SinkAttentionBackend, "__abstractmethods__", {"new_hook"}),
            r"AttentionBackend\.new_hook must now be implemented",
        ),
    ],
    ids=["parameters", "no function", "required parameter", "field", "class", "abstract method"],
)
def test_a_newer_release_that_differs_is_refused_by_name(
    change, cause, pretend_installed, monkeypatch
):
    pretend_installed("vllm", "0.99.0")
    change(monkeypatch)
    with pytest.raises(ToolchainError, match=rf"not 0\.99\.0.*{cause}.*pip install"):
        register()
