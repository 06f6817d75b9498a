import pytest

from archwheel.formats.platform_tag import parse_linux_tag
from archwheel.index.catalog import Entry


@pytest.mark.parametrize(
    ("tag", "cpu", "glibc"),
    [
        ("manylinux_2_28_x86_64", "x86_64", (2, 28)),
        ("manylinux2014_aarch64", "aarch64", (2, 17)),
        ("manylinux2010_x86_64", "x86_64", (2, 12)),
        ("manylinux1_x86_64", "x86_64", (2, 5)),
        ("linux_aarch64", "aarch64", None),
    ],
)
def test_verifier_and_index_read_each_spelling(tag, cpu, glibc):
    assert parse_linux_tag(tag) == (cpu, glibc)
    entry = Entry(f"archwheel-1.0-py3-none-{tag}.whl", sha256="", size=0, requires_python="")
    assert (entry.cpu, entry.glibc) == (cpu, glibc)


@pytest.mark.parametrize("tag", ["any", "win_amd64", "musllinux_1_2_x86_64", "manylinux7_x86_64"])
def test_other_tags_promise_nothing_about_glibc(tag):
    assert parse_linux_tag(tag) is None
