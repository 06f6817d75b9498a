"""Runs vLLM's CUDA wheel on a CPU: its GPU model runner, with Triton's interpreter for its kernels.

vLLM loads this as a platform plugin. The attention back end is chosen by the CUDA platform's own
code, for the GPU that this one claims to be.
"""

import sys
from types import ModuleType

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability


class CpuAsGpuPlatform(CpuPlatform):
    sm = (8, 6)

    @classmethod
    def import_kernels(cls):
        # The one compiled op that the CPU worker needs; it only binds memory to a NUMA node.
        torch.ops._C.init_cpu_memory_env = lambda nodes: None

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        # The CUDA platform imports vLLM's kernels, which need a driver to load.
        sys.modules.setdefault("vllm._C_stable_libtorch", ModuleType("no kernels"))
        from vllm.platforms.cuda import CudaPlatformBase

        class Gpu(CudaPlatformBase):
            @classmethod
            def get_device_capability(_, device_id=0):
                return DeviceCapability(*cls.sm)

        return Gpu.get_attn_backend_cls(*args, **kwargs)
