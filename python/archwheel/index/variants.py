"""The draft wheel-variants form (PEPs 817, 825 and 850), in which uv picks the slice itself.

uv knows only the driver and the highest GPU, so there is a root for each CUDA line and torch.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence

from archwheel.arch.sm import Sm, sm_table, tegra_sms
from archwheel.index.catalog import Entry
from archwheel.index.choose import serves
from archwheel.index.drivers import CUDA_OF_DRIVER
from archwheel.index.roots import line_of
from archwheel.runtime.fit import numbers

_LONGEST_LABEL = 16
_HEAD = {
    "$schema": "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json",
    "default-priorities": {"namespace": ["nvidia"]},
    "providers": {
        "nvidia": {
            "requires": ["nvidia-variant-provider>=0.0.1,<1.0.0"],
            "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
        }
    },
}


def variant_label(entry: Entry) -> str:
    """Empty for a wheel that serves every GPU, which installers take when no variant matches."""
    if entry.root == line_of(entry.compiled.stack):
        return ""
    label = "_".join(f"sm{sm.number}" for sm in entry.compiled.targets)
    too_long = len(label) > _LONGEST_LABEL
    return f"sm_{hashlib.sha256(label.encode()).hexdigest()[:8]}" if too_long else label


def variants_document(entries: Iterable[Entry]) -> str:
    """A wheel's variant.json has its own label, and a release's list has them all."""
    variants = {}
    # Wheels for several Pythons and CPUs share a label, and the highest floor holds for it.
    for entry in sorted(entries, key=_least_cuda):
        properties = {"sm_arch": sorted(f"{sm.number}_real" for sm in entry.compiled.targets)}
        if cuda := _least_cuda(entry):
            properties["cuda_version_lower_bound"] = [".".join(map(str, cuda))]
        if label := variant_label(entry):
            variants[label] = {"nvidia": properties}
    return json.dumps(_HEAD | {"variants": variants}, indent=1, sort_keys=True) + "\n"


def offered_variants(entries: Iterable[Entry]) -> list[Entry]:
    """Those whose copies can be listed: uv gives none of them to a GPU that it does not serve.

    The draft cannot say "9.0a only": to uv, code for 12.0 always runs on 12.1.
    """
    offered = [entry for entry in entries if entry.variant and entry.yanked is None]
    while misleading := [entry for entry in offered if wrongly_given_to(entry, offered)]:
        offered = [entry for entry in offered if entry not in misleading]
    return offered


def wrongly_given_to(entry: Entry, offered: Sequence[Entry]) -> list[Sm]:
    """The GPUs on which uv would take `entry` from among `offered`, though it cannot serve them."""
    if not variant_label(entry):
        return []
    rivals = [each for each in offered if _contest(each) == _contest(entry) and variant_label(each)]
    return [
        sm
        for sm in sm_table()
        if not serves(entry, sm)
        and (entry.cpu == "aarch64" or sm not in tegra_sms())
        and (own := _nearest(entry, sm))
        and not any((other := _nearest(rival, sm)) and other > own for rival in rivals)
    ]


def _contest(entry: Entry) -> tuple[object, ...]:
    return entry.name, entry.variants_root, entry.release, entry.cpu, entry.python_tags


def _nearest(entry: Entry, sm: Sm) -> Sm | None:
    matching = (each for each in entry.compiled.targets if each.major == sm.major and each <= sm)
    return max(matching, default=None)


def _least_cuda(entry: Entry) -> tuple[int, ...]:
    major = numbers(entry.compiled.stack.cuda)[:1]
    floors = (cuda for branch, cuda in CUDA_OF_DRIVER.items() if branch >= (entry.min_driver or 0))
    return max((*major, 0) if major else (), min(floors, default=()) if entry.min_driver else ())
