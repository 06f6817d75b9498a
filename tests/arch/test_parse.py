import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError

CUDA_13 = (13, 0)
FAT = "8.0 8.6 8.9 9.0 10.0 10.3 12.0 12.1"


def words(items):
    return " ".join(map(str, items))


@pytest.mark.parametrize(
    "text",
    [
        "8.6;12.1",
        "12.1, 8.6,",
        " 8.6\t12.1 ",
        "'8.6;12.1'",
        "\u201c8.6;12.1\u201d",
        "\ufeff8.6\r\n8.6\r\n12.1\r\n",
        "compute_cap\n8.6\n12.1\n",
        r"8.6\;12.1",
        "8.6\uff1b12.1",
        "8.6\u00a012.1",
        "86;121",
        "86-real;121-real;",
        "sm_86 SM121",
        "SM 8.6, sm-12.1",
        "['8.6', '12.1']",
        "[(8, 6), (12, 1)]",
        'export TORCH_CUDA_ARCH_LIST="8.6;12.1"',
        "-DCMAKE_CUDA_ARCHITECTURES=86;121",
        "-gencode arch=compute_86,code=sm_86 -gencode=arch=compute_121,code=sm_121",
        "-arch=sm_86 -arch=sm_121",
        "NVIDIA GeForce RTX 3090, dgx spark",
        "rtx3090;GB10",
        ["12.1", "8.6"],
    ],
)
def test_spellings_of_one_list(text):
    arch = parse_arch_list(text, toolkit=CUDA_13)
    assert (words(arch.targets), words(arch.images)) == ("8.6 12.1", "sm_86 sm_121")


@pytest.mark.parametrize(
    ("text", "targets", "images", "note"),
    [
        ("8.9+PTX", "8.9", "sm_89 compute_89", None),
        ("8.0 8.9 +ptx", "8.0 8.9", "sm_80 sm_89 compute_89", None),
        ("compute_80;sm_80", "8.0", "sm_80 compute_80", None),
        ("86-real;90-virtual", "8.6", "sm_86 compute_90", None),
        ('arch=compute_86,code="sm_86,compute_86"', "8.6", "sm_86 compute_86", None),
        ("compute_86", "8.6", "sm_86 compute_86", "PTX alone"),
        ("9.0a", "9.0", "sm_90a", None),
        ("9.0A+PTX", "9.0", "sm_90a compute_90a", "serves no later GPU"),
        ("8.6;90a-virtual", "8.6", "sm_86 compute_90a", "serves no later GPU; add 9.0+PTX"),
        ("10.0 10.0a", "10.0", "sm_100 sm_100a", None),
        ("12.0f", "12.0 12.1", "sm_120f", "family"),
        ("100f", "10.0 10.3", "sm_100f", "family"),
        ("12.0;12.0f", "12.0 12.1", "sm_120f", "replaces sm_120"),
        ("Ampere", "8.0 8.6", "sm_80 sm_86", "Ampere is 8.0, 8.6"),
        ("Ada Lovelace", "8.9", "sm_89", "is 8.9"),
        ("hopper+PTX", "9.0", "sm_90 compute_90", "is 9.0"),
        ("Blackwell", "10.0 10.3 12.0 12.1", "sm_100 sm_103 sm_120 sm_121", "Blackwell is"),
        ("Jetson Orin;8.8", "8.7 8.8", "sm_87 sm_88", "is 8.7"),
    ],
)
def test_suffixes_ptx_and_names(text, targets, images, note):
    arch = parse_arch_list(text, toolkit=CUDA_13)
    assert (words(arch.targets), words(arch.images)) == (targets, images)
    assert note in words(arch.notes) if note else arch.notes == ()


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("", "empty"),
        (" ;, ", "empty"),
        ("8", "write 8.0"),
        ("12", "write 12.0"),
        ("12.8", "CUDA version"),
        ("13.0", "CUDA version"),
        ("9.1", "unknown SM"),
        ("10.1", "11.0"),
        ("10.7", "CUDA 13.4"),
        ("8.60", "did you mean 8.6"),
        ("100fg-real", "did you mean 100f"),
        ("9.0.a", "did you mean 9.0a?"),
        ("cpu", "did you mean none?"),
        ("8.6a", "no `a` images"),
        ("9.0f", "no `f` images"),
        ("Hoper", "did you mean hopper"),
        ("Volta", "older than 7.5"),
        ("compute capability", "8.6;12.1"),
        ("8.6+", "'8.6+'"),
        ("8.6 \x1b[31m", r"\x1b"),
    ],
)
def test_refusals_name_the_cause(text, hint):
    with pytest.raises(InputError) as refusal:
        parse_arch_list(text, toolkit=CUDA_13)
    assert hint in str(refusal.value)
    assert "\x1b" not in str(refusal.value)


def test_every_bad_token_is_named_with_the_lists_origin():
    with pytest.raises(InputError) as refusal:
        parse_arch_list("5.2 6.0 7.0 8.0", origin="TORCH_CUDA_ARCH_LIST", toolkit=CUDA_13)
    heading, *entries, _ = str(refusal.value).splitlines()
    assert "TORCH_CUDA_ARCH_LIST" in heading
    assert [entry.split("'")[1] for entry in entries] == ["5.2", "6.0", "7.0"]


def test_fat_reaches_the_gpus_that_it_has_no_cubin_for():
    arch = parse_arch_list("fat", toolkit=CUDA_13)
    assert arch.fat
    assert words(arch.targets) == FAT
    assert all(arch.ptx[0].runs_on(sm) for sm in (Sm(11, 0), Sm(13, 0)))
    assert not parse_arch_list("fat;11.0", toolkit=CUDA_13).fat
    assert not parse_arch_list(FAT, toolkit=CUDA_13).fat


def test_an_older_toolkit_narrows_names_and_refuses_numbers():
    arch = parse_arch_list("fat", toolkit=(12, 8))
    assert (words(arch.targets), arch.fat) == ("8.0 8.6 8.9 9.0 10.0 12.0", True)
    assert "leaves out 10.3, 12.1" in words(arch.notes)
    for text in ("10.3", "12.1", "12.0f", "GB10"):
        with pytest.raises(InputError, match=r"CUDA 12\.9"):
            parse_arch_list(text, toolkit=(12, 8))


def test_without_a_toolkit_old_and_new_gpus_can_be_named():
    assert words(parse_arch_list("6.1;Volta;10.7").targets) == "6.1 7.0 7.2 10.7"


def test_native_asks_the_driver(fake_gpus):
    fake_gpus("9.0", "8.6", "9.0")
    assert words(parse_arch_list("native", toolkit=CUDA_13).targets) == "8.6 9.0"
    fake_gpus("7.0")
    with pytest.raises(InputError, match="older than"):
        parse_arch_list("native", toolkit=CUDA_13)
    fake_gpus()
    with pytest.raises(InputError, match="no GPU"):
        parse_arch_list("native", toolkit=CUDA_13)


SPELLINGS = ["{0}", "{0.number}", "sm_{0.number}", "{0.number}-real", "{0}+PTX", '"{0}"']


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(list(sm_table())), st.sampled_from(SPELLINGS)), min_size=1),
    st.text(" ,;\n", min_size=1, max_size=3),
)
def test_no_token_is_dropped_or_invented(entries, separator):
    text = separator.join(spelling.format(sm) for sm, spelling in entries)
    assert parse_arch_list(text).targets == tuple(sorted({sm for sm, _ in entries}))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text() | st.text("0189.af+ptx;_sm-( )"))
def test_any_text_gives_targets_or_a_refusal(text):
    try:
        assert parse_arch_list(text, toolkit=CUDA_13).targets
    except InputError as refusal:
        assert "--arch" in str(refusal)
