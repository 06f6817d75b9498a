"""report-0.1.0.json is what that release wrote for the toy wheel, with --kernels and one waiver."""

import json
from pathlib import Path

import jsonschema

from archwheel.verify.document import json_schema
from tests.verify.conftest import their_wheel, theirs  # noqa: F401 (fixtures)
from tests.verify.helpers import verify

RELEASED = Path(__file__).with_name("report-0.1.0.json")
OLD = json.loads(RELEASED.read_text())


def keys(value, path=""):
    if isinstance(value, dict):
        return {
            each for key in value for each in {f"{path}/{key}"} | keys(value[key], f"{path}/{key}")
        }
    return (
        {each for item in value for each in keys(item, path)} if isinstance(value, list) else set()
    )


def test_it_follows_the_present_schema():
    jsonschema.validate(OLD, json.loads(json_schema()))


def test_it_serves_as_a_baseline(their_wheel):  # noqa: F811
    report = verify(their_wheel, "8.6", "12.1", baseline=RELEASED)
    assert report.ok and len(report.waived) == len(OLD["problems"]) + len(OLD["waived"])


def test_the_present_report_keeps_its_keys_and_answers(their_wheel):  # noqa: F811
    new = json.loads(verify(their_wheel, "8.6", "12.1", ignore=["hidden"]).to_json(kernels=True))

    def answers(document):
        return (
            document["ok"],
            [(op["name"], op["status"]) for op in document["ops"]],
            {(each["code"], each["op"], each["sm"]) for each in document["problems"]},
        )

    assert keys(OLD) <= keys(new)
    assert answers(new) == answers(OLD)
