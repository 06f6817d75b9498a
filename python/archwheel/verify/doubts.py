"""What the statuses leave unproven about a distribution."""

from collections.abc import Iterator, Sequence

from archwheel.arch.sm import Sm
from archwheel.verify.library import Library
from archwheel.verify.names import inside_site, short_name
from archwheel.verify.results import Problem
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.verdict import Verdict

_KERNEL_COMPILERS = ("triton", "nvidia-cutlass-dsl", "tilelang", "numba-cuda")
_MOST_NAMED = 3


def run_time_compilers(owner: Distribution, libraries: Sequence[Library]) -> list[str]:
    makers = [inside_site(each.path) for each in libraries if each.makes_kernels][:_MOST_NAMED]
    if any(library.has_device_code for library in libraries):
        makers += filter(owner.requirement, _KERNEL_COMPILERS)
    return makers


def unseen_kernels(owner: Distribution, libraries: Sequence[Library]) -> Iterator[Problem]:
    if makers := run_time_compilers(owner, libraries):
        yield Problem(
            "compiled-at-run-time",
            f"{owner.name} compiles or loads kernels at run time, through {', '.join(makers)}; "
            "those were not seen, and need a compiler that knows the GPU",
            library=next((each for each in libraries if each.makes_kernels), libraries[0]).path,
            verdict=Verdict.DOUBT,
        )


def suspect_kernels(libraries: Sequence[Library], targets: Sequence[Sm]) -> Iterator[Problem]:
    for library in libraries:
        for sm in targets:
            suspects = {
                name: reason
                for findings in library.findings
                for name, reason in findings.suspects.get(sm, {}).items()
            }
            if suspects:
                example = min(suspects)
                others = f" and {len(suspects) - 1:,} more" if len(suspects) > 1 else ""
                yield Problem(
                    "guarded-code",
                    f"part of {short_name(example)}{others} in {inside_site(library.path)} may be "
                    f"compiled out on {sm}: {suspects[example]}; test it there to be sure",
                    kernel=example,
                    sm=sm,
                    library=library.path,
                    verdict=Verdict.DOUBT,
                )


def server_code_on_jetson(libraries: Sequence[Library], targets: Sequence[Sm]) -> Iterator[Problem]:
    for sm in targets:
        paths = [
            library.path
            for library in libraries
            if any(sm in findings.unpromised for findings in library.findings)
        ]
        if paths:
            yield Problem(
                "not-built-for-jetson",
                f"no sm_{sm.number} code was seen in {', '.join(paths[:_MOST_NAMED])}"
                f"{' and others' * (len(paths) > _MOST_NAMED)}, only code for Arm servers, which "
                "NVIDIA does not promise to run on a Jetson; take a build for JetPack",
                sm=sm,
                library=paths[0],
                verdict=Verdict.DOUBT,
            )
