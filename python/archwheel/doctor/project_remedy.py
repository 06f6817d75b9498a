"""The one command that mends a named distribution, or the word that there is none."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import Distribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwheel.arch.sm import sm_table
from archwheel.doctor.facts import Facts
from archwheel.doctor.remedy import new_driver, torch_remedy
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest
from archwheel.runtime.fit import Misfit, admits
from archwheel.runtime.fixes import (
    arch_list,
    install_command,
    installer_command,
    project_build_command,
)
from archwheel.runtime.index_url import INDEX_VARIABLE, known_index, without_credentials
from archwheel.verify import Problem, Status, Verdict
from archwheel.verify.keep import is_nvidias
from archwheel.verify.results import DistributionRow


def project_remedy(
    row: DistributionRow,
    causes: Sequence[Problem],
    misfit: Misfit | None,
    installed: Distribution | None,
    manifest: Manifest | None,
    facts: Facts,
) -> str:
    name, torch = canonicalize_name(row.name), facts.torch
    if any(each.code == "driver-too-old" for each in causes):
        return new_driver()
    comes_with_torch = name == "torch" or is_nvidias(name, "")
    targets = manifest.targets if manifest else ()
    if not misfit and all(
        _is_final(each, comes_with_torch or each.sm in targets) for each in causes
    ):
        return "none: those parts have no code for this GPU in any build. The rest runs"
    if comes_with_torch or (torch and torch.cuda is None):
        return torch_remedy(facts)

    asked = next((each for each in requirements_of(installed) if each.name == "torch"), None)
    if asked and torch is None:
        return installer_command(str(asked))
    origin = (installed and installed.read_text("direct_url.json")) or ""
    index = _index_of(name)
    if index and (manifest or without_credentials(index) in origin or os.getenv(INDEX_VARIABLE)):
        words = ["--arch", arch_list(facts.sms)] * facts.named
        # With no other cause in sight, the installed files are not what the index has.
        is_whole = misfit or any(each.status for each in causes)
        return install_command(index, name, *words, *([] if is_whole else ["--reinstall"]))
    if asked and torch and not admits(str(asked.specifier), torch.version):
        if origin or "+" in row.version:
            return installer_command(str(asked))
        # It came from a registry, where the installer can look for a release for this torch.
        return installer_command(name, f"torch=={torch.version}")
    sms = [sm for sm in facts.sms or targets if sm in sm_table()]
    if not sms:
        return f"none: build {name} with a CUDA toolkit that knows the GPU"
    release, cuda = (torch.version, torch.cuda) if torch else (None, None)
    return project_build_command(name, sms, release, cuda)


def _is_final(cause: Problem, is_target: bool) -> bool:
    """A gap that a wheel made for that very GPU would have too."""
    if cause.verdict is Verdict.BROKEN or cause.code == "no-cuda-code":
        return False
    return cause.sm is not None and (is_target or cause.status is not Status.MISSING)


def requirements_of(installed: Distribution | None) -> Iterator[Requirement]:
    """Those that apply here, with no extra."""
    for text in (installed and installed.requires) or ():
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            marker, requirement.marker = requirement.marker, None
            if marker is None or marker.evaluate({"extra": ""}):
                yield requirement


def _index_of(name: str) -> str | None:
    with suppress(InputError):
        return known_index(name)
    return None
