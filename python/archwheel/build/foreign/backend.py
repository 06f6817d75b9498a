"""Runs a project's PEP 517 backend. Its output goes to a log, and its progress to the user."""

import os
import re
import signal
import subprocess
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

from archwheel.build.foreign.environment import BuildPython
from archwheel.build.foreign.events import Event, receive
from archwheel.build.foreign.failure import first_error, without_colours
from archwheel.build.foreign.plan import ForeignPlan
from archwheel.build.foreign.scripts import BuildScripts
from archwheel.build.foreign.workspace import Workspace
from archwheel.build.jobs import exhausted
from archwheel.build.process import say, step, tied_to_this_process
from archwheel.errors import InputError, ToolchainError
from archwheel.verify.names import printable

_POLL_SECONDS = 0.2
_MISSING_MODULE = re.compile(r"No module named '(\w+)")
_DOWNLOAD = re.compile(r"URLError|HTTPError|ConnectionError|Could not resolve host")


class Backend:
    def __init__(
        self,
        workspace: Workspace,
        plan: ForeignPlan,
        scripts: BuildScripts,
        python: BuildPython,
        variables: Mapping[str, str],
    ) -> None:
        self._workspace, self._plan, self._scripts = workspace, plan, scripts
        self._python, self._variables = python, variables
        self._events: list[Event] = []
        self._read_to = 0

    def heard(self, *kinds: str) -> list[str]:
        return [event.text for event in self._events if event.kind in kinds]

    def build_wheel(self) -> Path:
        # The hook caller repeats the backend's warnings in this process.
        with warnings.catch_warnings(record=True) as caught:
            try:
                return self._call_hooks()
            finally:
                with self._workspace.log.open("a", encoding="utf-8") as log:
                    log.writelines(f"warning: {each.message}\n" for each in caught)

    def _call_hooks(self) -> Path:
        scripts = self._scripts
        workspace, jobs, settings = self._workspace, self._plan.jobs, self._plan.config_settings
        folder = workspace.scratch / "built"
        folder.mkdir()
        workspace.log.write_text("")
        try:
            hooks = BuildBackendHookCaller(
                str(workspace.project),
                scripts.backend,
                scripts.backend_path,
                runner=self._run,
                python_executable=str(self._python.executable),
            )
        except ValueError as error:
            raise InputError(f"the project's backend-path is not valid: {error}") from error
        self._install(self._plan.requires)
        try:
            with step(f"Running the project's own build code; its output is in {workspace.log}"):
                more = hooks.get_requires_for_build_wheel(settings)
            self._install(each for each in more if each not in self._plan.requires)
            with step(f"Compiling, {jobs.number} at once ({jobs.reason})"):
                return folder / hooks.build_wheel(str(folder), settings)
        except (BackendUnavailable, HookMissing) as error:
            raise InputError(
                f"the project's build-backend {scripts.backend!r} cannot be used ({error}); "
                "correct it, or add the package that it needs with --with NAME"
            ) from error

    def _install(self, requirements: Iterable[str]) -> None:
        self._python.install(requirements, self._variables)
        # What was compiled for a requirement is not the project's.
        self._workspace.journal.write_text("")
        self._read_to = 0

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        with self._workspace.log.open("ab") as log:
            process = subprocess.Popen(
                tied_to_this_process(*cmd),
                cwd=cwd,
                env={**self._variables, **(extra_environ or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                self._show_progress()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
        if process.returncode:
            raise ToolchainError(self._diagnose(process.returncode))

    def _show_progress(self) -> None:
        with self._workspace.journal.open() as journal:
            journal.seek(self._read_to)
            for event in receive(journal):
                is_new = event not in self._events
                self._events.append(event)
                if event.kind == "note" and is_new:
                    say(printable(f"  note: {self._workspace.as_the_user_knows_it(event.text)}"))
                elif event.kind in ("cuda", "host"):
                    name = event.text.removeprefix(f"{self._workspace.project}/")
                    say(f"  [{len(self.heard('cuda', 'host'))}] {printable(name)}")
            self._read_to = journal.tell()

    def _diagnose(self, status: int) -> str:
        workspace = self._workspace
        log = without_colours(workspace.log.read_text("utf-8", "replace"))
        where = f"The whole log is {workspace.log}"
        if cause := exhausted(log, status, self._plan.jobs.number):
            return f"{cause}, and build again. {where}"
        # A script may compile a file of its own to try a flag, and go on when that fails.
        failed = sorted(self.heard("failed"), key=lambda text: f"{workspace.scratch}/tmp/" in text)
        error = workspace.as_the_user_knows_it(first_error(log, failed))
        lines = [
            "the project's build failed:",
            *(f"  {printable(line)}" for line in error.expandtabs().splitlines()),
        ]
        if missing := _MISSING_MODULE.search(error):
            option = "--torch VERSION" if missing[1] == "torch" else "--with NAME"
            lines.append(f"It does not declare the package that has {missing[1]}; add {option}.")
        elif _DOWNLOAD.search(error):
            lines.append(
                "It tried to download something. If that is a prebuilt wheel, set the project's "
                "variable for building from source."
            )
            lines += self._scripts.switches.hint()
        return "\n".join([*lines, where])
