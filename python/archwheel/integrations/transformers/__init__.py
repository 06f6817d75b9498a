"""Makes `from_pretrained` load gpt-oss MXFP4 checkpoints onto archwheel's ops."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from archwheel.arch.parse import dotted
from archwheel.errors import ToolchainError

__all__ = ["disable", "enable", "static_cache"]

_OLDEST_TRANSFORMERS = (5, 17)


def enable() -> None:
    """Affects models loaded from now on, in this process. Safe to call again."""
    _require_transformers()
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    from .attention import NAME, attend
    from .masks import describe_visible_keys
    from .quantizer import choose_quantizer

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, describe_visible_keys)
    # The checkpoint names its method, so a quantizer registered under a new name is never asked.
    AUTO_QUANTIZER_MAPPING["mxfp4"] = choose_quantizer


def disable() -> None:
    """Later loads are stock again. Models that are already loaded keep working."""
    _require_transformers()
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
    from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer

    AUTO_QUANTIZER_MAPPING["mxfp4"] = Mxfp4HfQuantizer


def static_cache(model: Any, max_tokens: int) -> Any:
    """A cache under which `generate` compiles once and replays one CUDA graph for every token.

    transformers' own static cache counts a windowed layer's tokens in a Python integer, so torch
    records a new graph at each position. This one keeps every token in every layer instead.
    """
    from transformers.cache_utils import Cache, StaticLayer

    return Cache(layers=[StaticLayer(max_tokens) for _ in range(model.config.num_hidden_layers)])


def _require_transformers() -> None:
    oldest = dotted(_OLDEST_TRANSFORMERS)
    fix = f'Run: pip install "transformers>={oldest}" accelerate'
    try:
        installed = version("transformers")
    except PackageNotFoundError:
        raise ToolchainError(f"transformers is not installed. {fix}") from None
    if tuple(map(int, installed.split(".")[:2])) < _OLDEST_TRANSFORMERS:
        raise ToolchainError(f"transformers {installed} is older than {oldest}. {fix}")
