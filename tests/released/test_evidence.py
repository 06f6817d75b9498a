"""The evidence file that 0.1.0 shipped."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.evidence import add_runs, built_standing, read_runs
from archwheel.formats.manifest import BuiltVariant

SAMPLE = Path(__file__).with_name("evidence-format-1.json")


def test_it_opens_whole_and_survives_an_addition(tmp_path):
    rows, runs = json.loads(SAMPLE.read_text())["runs"], read_runs(SAMPLE)
    assert rows == [{key: str(getattr(run, key)) for key in rows[0]} for run in runs]
    newer = replace(runs[0], image_hash="0123")
    add_runs(copy := Path(shutil.copy(SAMPLE, tmp_path)), [newer])
    assert set(read_runs(copy)) == {*runs, newer}


def test_its_runs_count_for_the_wheels_of_that_release():
    images = (Image(Sm(8, 6)), Image(Sm(9, 0)))
    variant = BuiltVariant("sm80", Sm(8, 0), None, images, {}, "b5b353290cec16bf")
    words = [built_standing(read_runs(SAMPLE), "fused_a_gemm", variant, each.sm) for each in images]
    assert words == ["run as PTX on 9.0", "run"]
