"""Which variants this GPU can load, and the record of those whose tests all passed."""

import os
from collections import Counter, defaultdict
from pathlib import Path

import torch

from archwheel.formats.evidence import add_runs, record_runs
from archwheel.formats.manifest import installed_manifest
from archwheel.ops.dispatcher import device_sm, loadable_variants, quantises
from tests.gpu import model

_PROPERTY = "archwheel_variant"


def loadable(op):
    """Each as `backend=` takes it."""
    if not torch.cuda.is_available():
        return []
    return [f"cuda:{choice.variant}" for choice in loadable_variants(op, torch.device("cuda"))]


def quantising():
    """The MoE's loadable variants that have 8-bit activations."""
    return [each for each in loadable("mxfp4_moe") if quantises(torch.device("cuda"), each)]


def marked(op, mxfp8=False, modelled=True, only=None):
    """The back ends of a test with these arguments to its `op` mark."""
    backends = quantising() if mxfp8 else loadable(op)
    backends += [model.MODELLED] if mxfp8 and modelled and model.is_modelled() else []
    return [each for each in backends if only in (None, each)]


def tag_with_variants(items):
    """Each report then says which variants it speaks for, and how many tests each of those has.

    The count is taken before -k and -m, so a narrowed or aborted run cannot reach it.
    """
    tested = {item: _variants_tested_by(item) for item in items}
    totals = Counter(variant for variants in tested.values() for variant in variants)
    for item, variants in tested.items():
        item.user_properties += [(_PROPERTY, [*variant, totals[variant]]) for variant in variants]


def _variants_tested_by(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    marker = item.get_closest_marker("op")
    op = marker.args[0] if marker else parameters.get("op")
    if not isinstance(op, str) or not (marker or "backend" in parameters):
        return []
    candidates = marked(op, **(marker.kwargs if marker else {}))
    backends = [each for each in candidates if parameters.get("backend", each) == each]
    return [(op, backend.removeprefix("cuda:")) for backend in backends]


class EvidenceRecorder:
    """A plugin for the main process of a run over the whole folder."""

    def __init__(self, config):
        option = config.option
        self.saw_every_test = not (
            option.ignore or option.ignore_glob or getattr(option, "lf", False)
        )
        self.path = Path(os.environ.get("ARCHWHEEL_EVIDENCE") or "build/evidence.json")
        self.totals = {}
        self.passed = defaultdict(set)
        self.spoiled = set()

    def pytest_collectreport(self, report):
        self.saw_every_test &= not report.failed

    def pytest_runtest_logreport(self, report):
        for name, value in report.user_properties:
            if name != _PROPERTY:
                continue
            op, variant, self.totals[op, variant] = value
            if not report.passed:
                self.spoiled.add((op, variant))
            elif report.when == "call":
                self.passed[op, variant].add(report.nodeid)

    def proven(self):
        return sorted(
            key
            for key, total in self.totals.items()
            if self.saw_every_test and key not in self.spoiled and len(self.passed[key]) == total
        )

    def pytest_terminal_summary(self, terminalreporter):
        proven = self.proven()
        modelled = [key for key in proven if key[1] == model.VARIANT and model.is_modelled()]
        if proven:
            sm, name = device_sm(torch.device("cuda")), torch.cuda.get_device_name()
            real = [key for key in proven if key not in modelled]
            record_runs(self.path, installed_manifest(), sm, name, real)
        if modelled:
            add_runs(self.path, [model.modelled_run()])
        for key, total in sorted(self.totals.items()):
            outcome = f"recorded in {self.path}" if key in proven else "not recorded"
            passed = f"{len(self.passed[key])} of {total} tests passed"
            terminalreporter.write_line(f"{' '.join(key)}: {passed}; {outcome}")
        if not self.totals:
            terminalreporter.write_line("No compiled variant was run, so nothing is recorded.")
