"""What the manifest says of each op: read from the compiled code, never from a list."""

from collections.abc import Mapping
from pathlib import Path

from archwheel.binary.body import is_probe
from archwheel.binary.elf import Elf
from archwheel.binary.trace import trace_library
from archwheel.binary.trace.objects import trace_objects
from archwheel.build.device_code import image_hashes, read_device_code
from archwheel.build.plan import PlannedOp, WheelPlan
from archwheel.errors import GapError
from archwheel.formats.manifest import BuiltOp, BuiltVariant
from archwheel.project.model import Project
from archwheel.project.ops import Op, Variant


def built_ops(
    project: Project,
    wheel: WheelPlan,
    library: Path,
    objects: Mapping[str, Path],
    hashes: Mapping[str, str],
) -> dict[str, BuiltOp]:
    """`objects` has each source's object file, and `hashes` each op's source hash."""
    code = _CompiledCode(project, library, objects)
    code.refuse_unlisted_ops()
    return {
        each.op.name: BuiltOp(
            variants=tuple(
                code.built(each, variant, hashes[each.op.name]) for variant in each.images
            ),
            fallback=each.fallback,
            absent=each.absent,
        )
        for each in wheel.ops
    }


class _CompiledCode:
    def __init__(self, project: Project, library: Path, objects: Mapping[str, Path]) -> None:
        self._project = project
        self._units = {source: read_device_code(path) for source, path in objects.items()}
        self._trace = trace_library(Elf(library.read_bytes()))
        # The objects are a second witness: the verifier holds them against the library.
        recorded = trace_objects(objects.values()) if self._trace.variants else ()
        self._recorded = {(each.op, each.name): each for each in recorded}
        # By name without the overload. None if an op could not be traced.
        self._registered: dict[str, set[str] | None] = {}
        for op in self._trace.ops:
            known = self._registered.setdefault(name := op.name.partition(".")[0], set())
            self._registered[name] = None if op.untraced or known is None else known | op.kernels

    def refuse_unlisted_ops(self) -> None:
        """An op that the table does not list would have no guard."""
        ops = self._project.ops.values()
        listed = {self._qualified(op.name) for op in ops}
        listed |= {self._qualified(f"{op.name}_{each.name}") for op in ops for each in op.variants}
        for name in sorted(self._registered.keys() - listed):
            namespace, _, op = name.partition("::")
            if namespace != self._project.namespace and (
                self._registered[name] or op in self._project.ops
            ):
                raise GapError(
                    f"the sources register {name}, and the table's namespace is "
                    f'{self._project.namespace}; set namespace = "{namespace}" under '
                    "[tool.archwheel], and keep all ops in that one"
                )
            if self._registered[name]:
                raise GapError(
                    f"{name} launches kernels, so it needs a guard; add [tool.archwheel.ops.{op}]"
                )

    def built(self, planned: PlannedOp, variant: Variant, source_hash: str) -> BuiltVariant:
        op, images, entry = planned.op, planned.images[variant], ""
        if record := self._recorded.get((op.name, variant.name)):
            if record.unrecorded:
                raise GapError(
                    f"{op.name}'s variant {variant.name} launches "
                    f"{', '.join(sorted(record.unrecorded))} with no record of its shared memory; "
                    "use launch<Kernel, SharedBytes>"
                )
            launches, kernels = record.kernels, set(record.kernels)
        else:
            own = f"{op.name}_{variant.name}"
            if self._qualified(own) in self._registered and own not in self._project.ops:
                entry = own
            launches, kernels = self._trace.launches, self._launched(op, variant, entry)
        return BuiltVariant(
            name=variant.name,
            min_sm=variant.min_sm,
            max_sm=variant.max_sm,
            images=images,
            kernels={name: launches.get(name, 0) for name in sorted(kernels)},
            source_hash=source_hash,
            image_hashes=image_hashes(images, kernels, self._units.values()),
            unchecked=tuple(sorted(kernels - launches.keys())),
            entry=entry,
        )

    def _launched(self, op: Op, variant: Variant, entry: str) -> set[str]:
        name = self._qualified(entry or op.name)
        if name not in self._registered:
            own_entry = f" or {name}_{variant.name}" if len(op.variants) > 1 else ""
            raise GapError(
                f"no compiled source registers an implementation of {name}{own_entry}; list the "
                "file that binds it in the table, or correct the op's name. Registered: "
                + (", ".join(sorted(self._registered)) or "nothing")
            )
        own = self._kernels_in(*variant.sources)
        reached = self._registered[name]
        if reached is None:
            reached = own | self._kernels_in(*op.sources, *self._project.sources)
        elif not entry:
            # Host code that chooses among the variants reaches the kernels of them all.
            reached = reached - (
                self._kernels_in(*(s for v in op.variants for s in v.sources)) - own
            )
        if own and not own & reached:
            raise GapError(
                f"{name} launches no kernel of {', '.join(variant.sources)}; correct the table, or "
                f"register that variant as {self._qualified(op.name)}_{variant.name}"
            )
        return {kernel for kernel in reached if not is_probe(kernel)}

    def _kernels_in(self, *sources: str) -> set[str]:
        units = (self._units[source] for source in sources if source in self._units)
        return {kernel for unit in units for kernel in unit.kernels if not is_probe(kernel)}

    def _qualified(self, op: str) -> str:
        return f"{self._project.namespace}::{op}"
