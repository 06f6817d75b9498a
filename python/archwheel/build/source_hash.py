"""A hash of all that an op's device code is compiled from: while it holds, so do the images."""

import hashlib
from collections.abc import Iterable

from archwheel.build.generate import cmake_folder
from archwheel.project.inspection import code_of, script_code
from archwheel.project.model import Project
from archwheel.project.ops import Op
from archwheel.project.stacks import Stack


def source_hash(project: Project, op: Op, stack: Stack, options: Iterable[object] = ()) -> str:
    """Variants share it, since one may call another. Comments and layout do not count.

    `options` are those of the build that change the code, such as extra flags.
    """
    cmake = cmake_folder(project)
    scripts = [cmake / "CMakeLists.txt", *sorted(cmake.glob("cmake/*"))]
    sources = (name for name in (*project.sources, *op.all_sources) if name.endswith(".cu"))
    facts = (
        [*map(script_code, scripts), *code_of(project, sources)],
        [project.nvcc_flags, *(variant.nvcc_flags for variant in op.variants)],
        [project.abi, project.cxx_standard, project.definitions, project.headers],
        [stack.pypi, stack.conda, *options],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
