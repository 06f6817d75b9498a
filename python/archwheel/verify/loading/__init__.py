"""Will it load? Decided as the dynamic loader would decide, without running anything."""

from archwheel.verify.loading.check import LoadReport, check_loading, dependencies
from archwheel.verify.loading.linkage import Linkage, read_linkage
from archwheel.verify.loading.package import LoadFault

__all__ = ["Linkage", "LoadFault", "LoadReport", "check_loading", "dependencies", "read_linkage"]
