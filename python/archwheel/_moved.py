"""Keeps the import paths of earlier releases working. Standard library only."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "archwheel.build.cut": "archwheel.slicing.cut",
    "archwheel.cli.selftest": "archwheel.selftest.command",
    "archwheel.dispatch": "archwheel.runtime",
    "archwheel.dispatch.choice": "archwheel.runtime.choice",
    "archwheel.dispatch.support": "archwheel.runtime.support",
    "archwheel.dispatch.triton_probe": "archwheel.runtime.triton_probe",
    "archwheel.evidence": "archwheel.formats.evidence",
    "archwheel.fixes": "archwheel.runtime.fixes",
    "archwheel.index_url": "archwheel.runtime.index_url",
    "archwheel.installers": "archwheel.runtime.installers",
    "archwheel.kernel_table": "archwheel.project.table",
    "archwheel.local_version": "archwheel.formats.local_version",
    "archwheel.manifest": "archwheel.formats.manifest",
    "archwheel.ops.shortcut": "archwheel.ops.library",
    "archwheel.platform_tag": "archwheel.formats.platform_tag",
    "archwheel.stacks": "archwheel.project.stacks",
    "archwheel.verify.installed": "archwheel.verify.sources.installed",
    "archwheel.verify.report.document": "archwheel.verify.document",
}


class MovedModules:
    """An old path gives the very module of the new one, so classes and patches are shared."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
