"""The samples in the docs, as they are printed."""

import re
import subprocess
import tomllib
from textwrap import dedent

from archwheel.build.plan import make_plan
from archwheel.build.request import Request
from archwheel.project.schema import checked, schema
from archwheel.project.table import kernel_table
from tests.build.toy_tree import ROOT


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_sample_variant_is_planned_and_compiles(nvcc, tmp_path):
    (entry,), (code,) = (samples("adding-a-variant.md", each) for each in ("toml", "cpp"))
    first = "[[ops.fused_a_gemm.variants]]"
    table = (ROOT / "python/archwheel/kernels.toml").read_text().replace(first, entry + first, 1)
    (tmp_path / "kernels.toml").write_text(table)
    plan = make_plan(
        Request(["12.0"], ops=["fused_a_gemm"]), kernel_table(tmp_path / "kernels.toml")
    )
    variant, (image,) = next(iter(plan.whole.ops[0].images.items()))
    assert (variant.name, str(image)) == ("sm120f", "sm_120f")

    (tmp_path / "sample.cu").write_text(code)
    options = ["-std=c++20", f"-I{ROOT}/csrc", f"-gencode=arch=compute_120f,code={image}"]
    subprocess.run([nvcc, *options, "-c", "sample.cu"], cwd=tmp_path, check=True)


def test_the_guides_launch_compiles_with_the_shipped_header_alone(nvcc, tmp_path):
    (code,) = samples("table.md", "cpp")
    (tmp_path / "sample.cu").write_text(code)
    options = ["-std=c++17", f"-I{ROOT}/csrc/include", "-gencode=arch=compute_86,code=sm_86"]
    subprocess.run([nvcc, *options, "-c", "sample.cu"], cwd=tmp_path, check=True)


def test_the_guides_tables_are_valid_together_and_it_explains_every_key():
    document = tomllib.loads("".join(map(dedent, samples("table.md", "toml"))))
    table = checked(document["tool"]["archwheel"], schema(), ())
    assert list(table["ops"]) == ["scale", "cluster_sum", "gemm"]
    rules = (schema(), schema()["$defs"]["op"], schema()["$defs"]["variant"])
    guide = (ROOT / "docs/table.md").read_text()
    assert [key for rule in rules for key in rule["properties"] if f"`{key}`" not in guide] == []
