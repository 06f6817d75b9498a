"""The entry point of a vLLM platform plugin. It runs before vLLM's platforms can be imported."""


def platform_class():
    return "tests.integrations.vllm.cpu_platform.CpuAsGpuPlatform"
