"""How contenders are checked and chosen among. A stand-in takes the place of the GPU's clock."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks.kernels import run
from benchmarks.kernels.case import Case, NotCovered, Suite

RIGHT = torch.arange(1.0, 9.0)


def contender(microseconds, result=RIGHT):
    return lambda inputs: SimpleNamespace(microseconds=microseconds, result=result)


def raising(error):
    def prepare(inputs):
        raise error

    return prepare


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(run, "Replay", lambda calls, floor_us: calls[0])
    monkeypatch.setattr(run, "card_ceilings", lambda: SimpleNamespace(floor_us=lambda case: 1))
    monkeypatch.setattr(
        run, "median_times", lambda replays: {name: r.microseconds for name, r in replays.items()}
    )

    def measure(contenders, references=(RIGHT,)):
        suite = Suite("op", lambda inputs: list(references), lambda others: iter(()), contenders)
        [record] = run.measure(suite, [Case("case", [{}], 1, 1)], contenders)
        return record

    return measure


def test_a_peer_is_given_its_fastest_setting(measure):
    record = measure({"peer": [contender(7), raising(NotCovered()), contender(3), contender(5)]})
    assert (record["times_us"], record["not_run"]) == ({"peer": 3}, {})


def test_a_wrong_setting_gives_no_time_however_fast(measure):
    record = measure({"peer": [contender(7), contender(1, RIGHT * 1.05)]})
    assert record["times_us"] == {"peer": 7}
    assert "wrong result" in record["not_run"]["peer"]


def test_a_failure_costs_only_its_contender_and_leaves_a_traceback(measure, capsys):
    record = measure({"broken": raising(OSError("no library")), "peer": contender(2)})
    assert record["times_us"] == {"peer": 2}
    assert record["not_run"] == {"broken": "OSError: no library"}
    assert "Traceback" in capsys.readouterr().err


def test_only_a_peer_in_fp8_is_allowed_its_rounding(measure):
    rounded, wrong = contender(1, RIGHT * 1.05), contender(1, RIGHT * 1.5)
    record = measure({"a": rounded, "a-fp8": rounded, "b-fp8": wrong})
    assert list(record["times_us"]) == ["a-fp8"]


def test_any_one_of_the_references_will_do(measure):
    contenders = {"a": contender(1), "b": contender(1, 2 * RIGHT), "c": contender(1, 3 * RIGHT)}
    assert list(measure(contenders, [RIGHT, 2 * RIGHT])["times_us"]) == ["a", "b"]
