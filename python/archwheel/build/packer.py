"""The child process that runs the pinned scikit-build-core and auditwheel, for pack.py.

It runs in the root of a source tree, and writes its answer on the last line of standard output.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

# torch, NVIDIA's packages or the driver bring these.
_TORCH = {"libtorch*.so", "libc10*.so", "libcaffe2*.so", "libshm.so", "libgomp.so.1"}
_NOT_BUNDLED = frozenset({*_TORCH, "libcu*.so*", "libnv*.so*", "libnccl.so*"})


def platform_tag(libraries: list[str], cpu: str) -> str:
    from auditwheel.architecture import Architecture
    from auditwheel.libc import Libc
    from auditwheel.wheel_abi import analyze_wheel_abi

    # auditwheel reads only wheels, and the real one cannot be named before its tag is known.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"draft-0-py3-none-linux_{cpu}.whl")
        with zipfile.ZipFile(draft, "w") as archive:
            names = [f"draft/{number}/{Path(each).name}" for number, each in enumerate(libraries)]
            for library, name in zip(libraries, names, strict=True):
                archive.write(library, name)
            with archive.open("draft-0.dist-info/RECORD", "w") as record:
                record.write("".join(f"{name},,\n" for name in names).encode())
        found = analyze_wheel_abi(
            Libc.GLIBC,
            Architecture(cpu),
            draft,
            _NOT_BUNDLED,
            disable_isa_ext_check=False,
            allow_graft=False,
        )
    return str(found.overall_policy.name)


def wheel(out: str, settings: dict[str, str]) -> str:
    from scikit_build_core.build import build_wheel

    return build_wheel(out, dict(settings))


def sdist(out: str, settings: dict[str, str]) -> str:
    from scikit_build_core.build import build_sdist

    return build_sdist(out, dict(settings))


if __name__ == "__main__":
    task, *arguments = json.loads(sys.argv[1])
    print("", globals()[task](*arguments), sep="\n")
