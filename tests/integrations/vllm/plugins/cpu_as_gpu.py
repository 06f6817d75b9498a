"""Entry points of vLLM plugins. The first runs before vLLM's platforms can be imported."""

import os


def platform_class():
    return "tests.integrations.vllm.cpu_platform.CpuAsGpuPlatform"


def stand_in_for_stock():
    """vLLM's CUDA wheel has no MXFP4 kernel for a CPU, so there the plugin plays stock's part."""
    if os.environ.get("STAND_IN_FOR_STOCK"):
        from archwheel.integrations.vllm.setup import install

        install()
