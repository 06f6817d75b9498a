"""What serves a table project's op on a GPU, and what to do if nothing does. Needs no torch."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError
from archwheel.formats.shipped_table import ShippedTable
from archwheel.project.ops import Variant
from archwheel.runtime.decision import Installation, Kernel, Obstacle, decide
from archwheel.runtime.explanation import rejection_of
from archwheel.runtime.features import features_of
from archwheel.runtime.index_url import known_index, without_credentials
from archwheel.runtime.installers import assumed_installer, find_installer
from archwheel.runtime.support import Support


def table_support(table: ShippedTable, name: str, sm: Sm, found: Installation) -> Support:
    op = table.ops[name]
    decision = decide(op, sm, found)
    if isinstance(decision, Kernel):
        features = features_of(op, sm, found, _Fixes(table))
        return Support(name, sm, "cuda", (), decision.variant.name, decision.image, features)
    rejection = rejection_of(decision, name, sm, found, _Fixes(table))
    if decision.obstacle is Obstacle.NO_KERNEL:
        gpus = " or ".join(dict.fromkeys(map(_reach, op.variants)))
        fix = f"run it on SM {gpus}, or ask {table.package}.support({name!r}) before calling it"
        rejection = replace(rejection, fix=fix)
    return Support(name, sm, "fallback" if op.fallback else None, (rejection,))


def _reach(variant: Variant) -> str:
    if variant.max_sm is None and not variant.suffix:
        return f"{variant.min_sm} and later"
    return ", ".join(str(sm) for sm in sm_table() if variant.serves(sm))


@dataclass(frozen=True)
class _Fixes:
    table: ShippedTable

    def wheel_fix(self, sms: Sequence[Sm], torch_cuda: str | None, *, reinstall: bool) -> str:
        name = self.table.name
        try:
            index = known_index(name) or self.table.index
        except InputError:
            index = self.table.index
        if index:
            words = ["archwheel", "install", name, "--index", without_credentials(index)]
            return shlex.join(words + ["--reinstall"] * reinstall)
        installer = find_installer() or assumed_installer("pip")
        settings = ["-C", f"arch={';'.join(map(str, sms))}"]
        if stack := self.table.stacks.get(str(torch_cuda).partition(".")[0]):
            settings += ["-C", f"stack={stack}"]
        command = shlex.join([*installer.install, *installer.reinstall(name), ".", *settings])
        return f"{command}  # in {name}'s source folder"

    def torch_fix(self, release: str) -> str:
        installer = find_installer() or assumed_installer("pip")
        # An installed 2.11.0+cpu satisfies ==2.11.0.
        return shlex.join([*installer.install, f"torch==={release}"])
