import pytest

from archwheel.arch.parse import parse_arch_list
from archwheel.build.foreign.gencode import choices, gencode_flags, take_arch_flags


@pytest.mark.parametrize(
    ("flags", "images"),
    [
        (["-gencode", "arch=compute_80,code=sm_80"], "sm_80"),
        (["-gencode arch=compute_80,code=sm_86"], "sm_86"),
        (["--generate-code=arch=compute_90a,code=[compute_90a,sm_90a]"], "compute_90a sm_90a"),
        (['-gencode=arch=compute_75,code="sm_75,compute_75"'], "compute_75 sm_75"),
        (["-arch", "sm_120f"], "compute_120f sm_120f"),
        (["--gpu-architecture=compute_50", "--gpu-code", "sm_50,sm_52"], "sm_50 sm_52"),
        (["-gencode=arch=compute_80,code=lto_80"], "sm_80"),
        (["-arch=native"], ""),
        (["-arch=all-major"], ""),
    ],
)
def test_every_spelling_of_an_arch_is_taken_out(flags, images):
    others = ["-Xcompiler", "-march=native", "-DARCH=sm_70", "-c", "search.cu"]
    given, rest = take_arch_flags([*others[:2], *flags, *others[2:]])
    assert (sorted(map(str, given.images)), rest) == (images.split(), others)


@pytest.mark.parametrize(
    ("asked", "project", "built"),
    [
        ("8.6;9.0", "sm_70 sm_80 compute_80", "sm_86 sm_90"),
        ("8.6+PTX", "sm_80", "sm_86 compute_86"),
        ("8.6;9.0", "sm_80 sm_90 sm_90a", "sm_86 sm_90a"),
        ("9.0a", "sm_90", "sm_90a"),
        ("12.0;12.1", "sm_120f", "sm_120f"),
        ("12.1", "sm_120a", "sm_121a"),
        ("10.3", "sm_100 sm_100a", "sm_103"),
        ("12.0", "sm_100a", "sm_120"),
        ("12.0f", "sm_120 sm_121", "sm_120f"),
        ("12.0f", "sm_120a", "sm_120a sm_121a"),
    ],
)
def test_the_list_decides_the_gpus_and_the_project_the_suffix(asked, project, built):
    given, _ = take_arch_flags([f"-gencode=arch=any,code={each}" for each in project.split()])
    found = choices(parse_arch_list(asked, toolkit=(13, 0)), given.images)
    flags = gencode_flags(choice.preferred for choice in found)
    assert [flag.partition(",code=")[2] for flag in flags] == built.split()


def test_only_a_gpu_that_the_project_does_not_reach_may_be_left_out():
    given, _ = take_arch_flags(["-gencode=arch=compute_80,code=sm_80"])
    found = choices(parse_arch_list("7.5;8.6;9.0"), given.images)
    assert {each.name: each.required for each in found} == {"8.6": True, "7.5": False, "9.0": False}
