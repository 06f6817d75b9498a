"""An op and its variants, as a table lists them. Standard library only."""

from dataclasses import dataclass

from archwheel.arch.sm import Sm, sm_table


@dataclass(frozen=True)
class Variant:
    name: str
    sources: tuple[str, ...]
    min_sm: Sm
    max_sm: Sm | None = None
    suffix: str = ""
    portable: bool = False
    nvcc_flags: tuple[str, ...] = ()
    # What it can do that not every variant of its op can.
    features: tuple[str, ...] = ()

    def serves(self, sm: Sm) -> bool:
        """Whether it can be compiled for `sm`."""
        if sm < self.min_sm or (self.max_sm is not None and sm > self.max_sm):
            return False
        if not self.suffix:
            return True
        info = sm_table().get(sm)
        return info is not None and bool(info.specific if self.suffix == "a" else info.family)


@dataclass(frozen=True)
class Op:
    name: str
    sources: tuple[str, ...]
    variants: tuple[Variant, ...]  # best first
    # Whether a wheel may have targets that no variant serves, without being asked to.
    optional: bool = False
    # The "module:function" that serves it where no kernel does.
    fallback: str | None = None
    # Whether a Triton kernel comes before that function.
    triton: bool = False
    # As its sources spell it, so that the loader can declare an op that was not compiled.
    schema: str | None = None

    def variants_for(self, sm: Sm) -> list[Variant]:
        """Empty when no kernel exists for this GPU, whatever a wheel was built for."""
        return [variant for variant in self.variants if variant.serves(sm)]

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.variants for name in each.features))

    @property
    def all_sources(self) -> list[str]:
        return [*self.sources, *(source for each in self.variants for source in each.sources)]
