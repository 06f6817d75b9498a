"""An index and an installed index record that 0.1.0 wrote. Its wheels hold no library."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from archwheel.cli import main
from archwheel.formats.manifest import Manifest
from archwheel.runtime.index_url import known_index
from tests.index.pages import anchors, check_index, snapshot
from tests.index.wheels import project_wheel

SAMPLE = Path(__file__).with_name("index-format-1")


@pytest.fixture
def migrated(tmp_path):
    root = shutil.copytree(SAMPLE, tmp_path / "index")
    for file in (root / "files").iterdir():
        os.utime(file, (1_700_000_000,) * 2)
    assert main(["index", "add", str(root), str(project_wheel(tmp_path, "other", "1.0", {}))]) == 0
    return root


def test_every_address_and_link_stays(migrated):
    before, after = snapshot(SAMPLE), snapshot(migrated)
    assert all(after[path] == before[path] for path in before if path.startswith("files/"))
    for page in SAMPLE.glob("*/**/index.html"):
        links = anchors(migrated / page.relative_to(SAMPLE))
        times = {link.pop("data-upload-time", None) for link in links}
        assert all(link in links for link in anchors(page))
        assert times == {"2023-11-14T22:13:20Z" if page.parent.name == "archwheel" else None}
    assert len(check_index(migrated)[1]) == 7


def test_every_key_of_the_catalog_keeps_its_value(migrated):
    old, new = (json.loads((top / "catalog.json").read_text()) for top in (SAMPLE, migrated))
    assert (old["schema"], new["schema"]) == (1, 2)
    for before, after in zip(old["files"], new["files"][:-1], strict=True):
        manifests = [row.pop("manifest") for row in (before, after)]
        assert before.items() <= after.items()
        read = [each and Manifest.from_json(json.dumps(each)) for each in manifests]
        assert read[0] == read[1]


@pytest.mark.parametrize(("arch", "label"), [("8.6", "sm86"), ("9.0", "fat")])
def test_install_chooses_the_same_before_and_after(arch, label, migrated, capsys):
    """The 9.0 slice is yanked."""
    for root in (SAMPLE, migrated):
        assert main(["install", "--index", str(root), "--arch", arch, "--dry-run"]) == 0
        assert f" archwheel==0.1.0+cu130.{label} " in capsys.readouterr().out


def test_the_front_page_offers_no_tool_that_cannot_read_the_index(migrated):
    page = (migrated / "index.html").read_text()
    assert "0.2.0 or later" in page
    assert 'data-path="files/archwheel-0.1.0-py3' not in page


def test_the_record_serves_every_project(tmp_path, monkeypatch):
    monkeypatch.delenv("ARCHWHEEL_INDEX", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr("site.ENABLE_USER_SITE", False)
    (tmp_path / "share/archwheel").mkdir(parents=True)
    record = Path(__file__).with_name("index-record-format-1.json")
    shutil.copy(record, tmp_path / "share/archwheel/index.json")
    assert known_index() == known_index("archwheel") == "https://wheels.example/cuda/"
