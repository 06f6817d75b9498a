"""What the names of a library's imports tell about them."""

import re

from archwheel.binary.host import LOADS_KERNELS

# The C and C++ runtimes, Python, torch and NVIDIA's libraries. Their kernels are not the wheel's.
_PLATFORM_SYMBOL = re.compile(
    r"""_?Py | __cuda | _ITM_ | __gmon_start__ | _Jv_ | GOMP_ | omp_ | __kmpc_ | aoti_torch_
      | torch_ | THP | cpuinfo_ | dl(open|sym|addr|close|error|info)$
      | (cu|cuda|cublas|cudnn|cufft|curand|cusolver|cusparse)[A-Z]
      | (nccl|nvjpeg|nvml|nvrtc|nvJitLink|nvtx)[A-Z]
      | _Z(n[wa]|d[la]) | __cxa_ | __gxx_ | __dynamic_cast | _Unwind_ | _ZN?K?9__gnu_cxx
      | _Z(T[VISHW]|GV)?Z?N?K?[RO]?(2at|3c10|5torch|6caffe2|8pybind11|4c10d|S[tabsiod])""",
    re.VERBOSE,
)
# System functions that often come with no version to name their library: zlib's, and those of
# librt and libpthread, which are easily left off a link line.
_SYSTEM_SYMBOL = re.compile(
    r"""(pthread|sem|shm)_ | clock_get(time|res)$
      | (in|de)flate([A-Z]|$) | (crc32|adler32|compress2?|uncompress)$""",
    re.VERBOSE,
)
_PLATFORM_LIBRARY = re.compile(
    r"""lib(c|m|dl|rt|pthread|gcc_s|gomp|stdc\+\+|c\+\+|c10\w*|torch(_cpu|_cuda\w*|_python)?
      | cuda|cudart|cublas\w*|cudnn\w*|cufft|curand|cusolver\w*|cusparse\w*|nccl|nvjpeg|nvrtc
      | nvJitLink)[.-] | ld-linux""",
    re.VERBOSE,
)
# Parts of the system that a wheel may leave out. Any kernels of theirs are not the wheel's either.
_SYSTEM_LIBRARY = re.compile(
    r"""lib(numa|ibverbs|rdmacm|mlx5|aio|uring|uuid|z|ssl|crypto|jpeg|png\d*
      | av(codec|device|filter|format|util) | sw(resample|scale))\.so""",
    re.VERBOSE,
)

# Launches a kernel that nvcc compiled and registered.
RUNTIME_LAUNCH = re.compile(r"(__)?cudaLaunch(Cooperative)?Kernel|cudaGraphAddKernelNode")
# Launches any kernel, also one that is compiled or loaded at run time.
DRIVER_LAUNCH = re.compile(r"cuLaunch(Cooperative)?Kernel")
FINDS_FUNCTION = re.compile(r"dlv?sym$")
# Finds another op by its name.
FINDS_OP = re.compile(r"_ZN3c1010Dispatcher\d+find(Schema|Op)|(aoti_)?torch_call_dispatcher")

NEVER_RETURNS = re.compile(
    r"""(abort|_?exit|__assert_fail|__stack_chk_fail|_Unwind_Resume|_ZSt9terminatev)$
      | __cxa_(throw|rethrow|bad_|call_|pure_) | _ZSt\d+(__throw_|__glibcxx_assert|rethrow_)
      | _ZN3c106detail\d+torch(Check|InternalAssert)Fail""",
    re.VERBOSE,
)


def is_platform_symbol(name: str) -> bool:
    return bool(_PLATFORM_SYMBOL.match(name))


def is_platform_library(soname: str) -> bool:
    return bool(_PLATFORM_LIBRARY.match(soname))


def is_system_symbol(name: str) -> bool:
    return is_platform_symbol(name) or bool(_SYSTEM_SYMBOL.match(name))


def is_system_library(soname: str) -> bool:
    return is_platform_library(soname) or bool(_SYSTEM_LIBRARY.match(soname))


def loads_or_launches(name: str) -> bool:
    """Of the driver's and NVRTC's functions. A linked-in runtime holds the names of all its own."""
    return not name.startswith("cuda") and bool(
        DRIVER_LAUNCH.match(name) or LOADS_KERNELS.match(name)
    )


def affects_launches(name: str) -> bool:
    kinds = (RUNTIME_LAUNCH, DRIVER_LAUNCH, LOADS_KERNELS, FINDS_FUNCTION, FINDS_OP)
    return any(kind.match(name) for kind in kinds)
