"""Loads peers from the folder that `python -m benchmarks.peers.fetch` fills."""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import Mock

import torch

from benchmarks.peers import DEFAULT_FOLDER


def peer_path(name: str) -> Path:
    folder = Path(os.environ.get("ARCHWHEEL_PEERS", DEFAULT_FOLDER))
    if not (folder / name).exists():
        raise FileNotFoundError(f"{name} is not fetched; run `python -m benchmarks.peers.fetch`")
    return folder / name


@cache
def import_peer(module: str) -> Any:
    # Or importing tvm_ffi compiles a torch extension, which only shortens its host time.
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")
    folder = str(peer_path(module.partition(".")[0]).parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    return import_module(module)


@cache
def import_cute_kernel(module: str) -> Any:
    """One written in CUTLASS's Python DSL, which keeps its packages a level down."""
    sys.path.insert(0, str(peer_path("nvidia_cutlass_dsl/dsl_packages")))
    return import_peer(module)


@cache
def load_vllm_library(name: str) -> None:
    torch.ops.load_library(peer_path(f"{name}.abi3.so"))


@cache
def import_vllm_kernel(module: str) -> Any:
    """Stand-ins replace the rest of vLLM, which needs another torch and much else."""
    import triton

    platform = SimpleNamespace(
        fp8_dtype=lambda: torch.float8_e4m3fn,
        get_device_capability=torch.cuda.get_device_capability,
        is_device_capability_family=lambda sm: torch.cuda.get_device_capability()[0] == sm // 10,
        is_cuda=lambda: True,
        is_rocm=lambda: False,
        is_xpu=lambda: False,
    )
    modes = ["NONE", "FP8_PER_TENSOR", "INT8_PER_TOKEN_HEAD", "FP8_PER_TOKEN_HEAD"]
    modes.append("INT4_PER_TOKEN_HEAD")
    stand_ins: dict[str, dict[str, object]] = {
        "vllm.envs": {"VLLM_BATCH_INVARIANT": False},
        "vllm.logger": {"init_logger": lambda name: Mock()},
        "vllm.platforms": {"current_platform": platform},
        "vllm.triton_utils": {"triton": triton, "tl": triton.language},
        "vllm.v1.kv_cache_interface": {
            "KVQuantMode": SimpleNamespace(**{mode: number for number, mode in enumerate(modes)})
        },
    }
    for name, contents in stand_ins.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(contents)
    return import_peer(module)
