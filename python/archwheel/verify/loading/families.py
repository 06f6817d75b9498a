"""Whose a library or a symbol is, as far as its name tells."""

import re
from typing import Literal

from archwheel.verify.loading.linkage import Linkage

CxxAbi = Literal["old", "C++11"]

GLIBC_LIBRARIES = (
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
)

SYSTEM_LIBRARY = re.compile(
    r"ld-linux|lib(c|m|mvec|dl|pthread|rt|util|nsl|anl|resolv|stdc\+\+|gcc_s|atomic|gomp|z)\.so"
    r"|libpython3"
)
# The driver brings these to whichever machine has a GPU, and to its containers.
DRIVER_LIBRARY = re.compile(r"lib(cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix)\.so")
DRIVER_SYMBOL = re.compile(r"cu[A-Z]|cuvid|cudbg|nvml|NvEnc|optix")
CUDA_LIBRARY = re.compile(
    r"lib(cudart|cublas\w*|cufft\w*|curand|cusolver\w*|cusparse\w*|cupti|cufile|cudnn\w*|nccl"
    r"|nvrtc[\w-]*|nvJitLink|nvjpeg|nvToolsExt|npp\w+|nvshmem_host)\.so"
)
TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda\w*|_python|_nvshmem)?|c10(_cuda)?|shm)\.so$")
OTHER_VENDORS_LIBRARY = re.compile(
    r"lib(amdhip64|hip\w+|roc\w+|c10_hip|torch_hip|sycl|ze_loader)\.so"
)
PYTHON_SYMBOL = re.compile(r"_?Py")

# A mangled name up to its outermost namespace, with or without "vtable for" and the like.
_MANGLED = r"_Z(?:T[IVSTCHW]|GV|Thn\d+_)?Z?N?[KRO]*"
TORCH_SYMBOL = re.compile(
    rf"{_MANGLED}(2at|3c10|4c10d|5torch|6caffe2|4gloo|9libkineto|8pybind116detail|\d+THC?P)"
    r"|aoti_torch_|torch_|THC?P|ParameterClass$"
    r"|_Z\d+(getPyInterpreter|registerPythonTensorClass|activateGPUTrace)"
)
# What a process may well have, though no library that a bare wheel names is at hand.
AMBIENT_SYMBOL = re.compile(
    rf"{_MANGLED}(S[tsiodab]|9__gnu_cxx|10__cxxabiv1|3fmt|3tvm|nw|na|dl|da|[a-z]$|P)"
    r"|_(?!Z)|Py|TVM|cu(da|blas|fft|rand|solver|sparse|dnn|pti|[A-Z])|nv|nccl|npp"
    r"|omp_|GOMP_|kmp_|cblas_|mkl|MKL_|Dfti|Sleef_|[a-z\d]+_$"
)

# Libraries that torch is built with, and exports along with its own names.
TORCH_THIRD_PARTY_SYMBOL = re.compile(
    rf"{_MANGLED}\d+(fbgemm|tensorpipe|onnx_torch|google|at_cuda_detail|pytorch_flash|sdp|ao|mslk"
    r"|PyTorchMemEffAttention|qnnpack|dnnl|asmjit|Packed\w+?Weight(Fp16)?)(\d|[CD][012]|I|$)"
    r"|(cpuinfo|pthreadpool|xnn|nnp|uv|mz|dnnl|pytorch|FLAGS)_|_ZGV[b-e]N|vm?[sd][A-Z]"
)

TORCH_LABEL = re.compile(r"(?:torch|(?<![a-z])pt)([12])\.?(\d{1,2})")

_OLD_STRING = re.compile(r"(?:RK|[EOR_])Ss")
# c10::Device(std::string), which early releases have too.
_OLD_TORCH_SYMBOL = "_ZN3c106DeviceC1ERKSs"
_EXTENSION_SUFFIX = re.compile(r"\.cpython-(3\d+t?)m?-[\w-]+\.so$")


def links_torch(linkage: Linkage) -> bool:
    return any(map(TORCH_LIBRARY.match, linkage.needed))


def is_module(linkage: Linkage) -> bool:
    """Python loads it, with no help from a program that would lend it symbols."""
    return linkage.is_extension or links_torch(linkage)


def python_of(path: str) -> str | None:
    """The only Python that imports a file of this name, such as "312"."""
    match = _EXTENSION_SUFFIX.search(path)
    return match[1] if match else None


def torch_named(text: str) -> str | None:
    """How the versions start that a label such as torch2.4 or pt24 means: "2.4."."""
    match = TORCH_LABEL.search(text)
    return f"{match[1]}.{match[2]}." if match else None


def without_python(path: str) -> str:
    return _EXTENSION_SUFFIX.sub("", path).removesuffix(".so").removesuffix(".abi3")


def cxx_abi(linkage: Linkage) -> CxxAbi | None:
    """Which std::string it hands to torch, or else takes from libstdc++."""
    of_torch = list(filter(TORCH_SYMBOL.match, linkage.imports))
    if any("cxx11" in name for name in of_torch):
        return "C++11"
    if any(map(_OLD_STRING.search, of_torch)):
        return "old"
    if any("__cxx1112basic_string" in name for name in linkage.imports):
        return "C++11"
    return "old" if any(name.startswith("_ZNSs") for name in linkage.imports) else None


def torch_abi(c10: Linkage) -> CxxAbi:
    return "old" if c10.defines(_OLD_TORCH_SYMBOL) else "C++11"
