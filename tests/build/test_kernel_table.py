import pytest

from archwheel.build.source import SourceTree
from archwheel.errors import InputError
from archwheel.project.table import kernel_table
from tests.build.toy_tree import ROOT, TOY


def test_the_table_lists_exactly_the_sources_of_the_ops():
    source = SourceTree(ROOT)
    listed = {name for op in source.ops.values() for name in op.all_sources}
    present = {
        str(path.relative_to(source.csrc))
        for path in source.csrc.rglob("*")
        if path.suffix in (".cu", ".cpp")
    }
    assert listed == present - set(source.common_sources)


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("max_sm", "maxsm", "unknown key 'maxsm'"),
        ('min_sm = "8.0"', "", "min_sm"),
        ('min_sm = "8.0"', "min_sm = 80", 'such as "9.0"'),
        ('suffix = "a"', 'suffix = "x"', "suffix must be"),
        ('suffix = "a"', 'suffix = "f"', "serves no SM"),
        ('suffix = "a"', "portable = true", "portable variant"),
        ('name = "sm90a"', 'name = "sm80"', "variant sm80 is listed 2 times"),
        ('name = "sm90a"', 'name = "sm-90"', "must match"),
        ("probe/sm90a.cu", "probe/sm80.cu", "probe/sm80.cu is listed 2 times"),
        ("probe/sm90a.cu", "../sm90a.cu", "under csrc/"),
        ("[ops.spare]", "[ops.spare", "line"),
    ],
)
def test_a_faulty_entry_is_named(tmp_path, old, new, hint):
    path = tmp_path / "kernels.toml"
    path.write_text((TOY / "kernels.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=hint):
        kernel_table(path)
