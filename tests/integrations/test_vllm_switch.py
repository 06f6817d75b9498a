"""The plugin's entry point, as far as it goes without vLLM."""

import os
import re
import subprocess
import sys

import pytest

from archwheel.errors import InputError, ToolchainError
from archwheel.integrations.vllm import register


@pytest.mark.parametrize("value", [None, "", "0", " False "])
def test_switched_off_it_imports_only_itself(value):
    environment = {name: text for name, text in os.environ.items() if name != "ARCHWHEEL_VLLM"}
    if value is not None:
        environment["ARCHWHEEL_VLLM"] = value
    script = (
        "import sys; before = set(sys.modules)\n"
        "from archwheel.integrations.vllm import register; register()\n"
        "print(*sorted(set(sys.modules) - before))"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert [
        name for name in imported.split() if name.split(".")[0] not in sys.stdlib_module_names
    ] == [
        "archwheel",
        "archwheel._moved",
        "archwheel.errors",
        "archwheel.integrations",
        "archwheel.integrations.vllm",
    ]


def test_a_misspelt_switch_is_refused(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_VLLM", "ture")
    with pytest.raises(InputError, match=r"ARCHWHEEL_VLLM='ture'.*1 or 0"):
        register()


@pytest.mark.parametrize("release", ["0.32.1", "0.4.0", "0.1.dev9+g1a2b", "0.350.0", "1.35.0"])
def test_an_old_vllm_or_a_new_one_without_our_interfaces_is_refused(
    release, pretend_installed, monkeypatch
):
    monkeypatch.setitem(sys.modules, "vllm", None)
    pretend_installed("vllm", release)
    monkeypatch.setenv("ARCHWHEEL_VLLM", "on")
    with pytest.raises(
        ToolchainError, match=f"not {re.escape(release)}.*pip install.*unset ARCHWHEEL_VLLM"
    ):
        register()
