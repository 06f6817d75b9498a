"""Fuzzes each reader in turn with atheris: python -m tests.binary.fuzz FOLDER SECONDS [READER]."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["archwheel"]):
    from archwheel.binary.buffer import FormatError
    from archwheel.errors import InputError
    from tests.binary.readers import READERS, valid_inputs
    from tests.verify import readers as of_inputs

from archwheel.build.toolkit import pinned_toolkit
from archwheel.project.stacks import find_stack
from tests.binary.samples import compile_bodies, write_wheel


def fuzz(folder, seconds, kind):
    def one_input(data):
        with suppress(FormatError if kind in READERS else InputError):
            (READERS | of_inputs.READERS)[kind](data)

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2048"]
    outputs = [f"-artifact_prefix={folder}/{kind}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *limits, *outputs, str(folder / kind)], one_input)
    atheris.Fuzz()


def fuzz_all(folder, seconds):
    """Each in a process of its own, since libFuzzer never returns."""
    folder.mkdir(parents=True, exist_ok=True)
    compile_bodies(pinned_toolkit(find_stack()), folder)
    failed = []
    seeds = valid_inputs(folder, write_wheel, folder) | of_inputs.valid_inputs(folder / "bodies.so")
    for kind, data in seeds.items():
        (folder / kind).mkdir(exist_ok=True)
        (folder / kind / "seed").write_bytes(data)
        print(f"Fuzzing the {kind} reader for {seconds} s", flush=True)
        if subprocess.run([sys.executable, "-m", __spec__.name, folder, seconds, kind]).returncode:
            failed.append(kind)
    return f"failed: {', '.join(failed)}; the inputs are in {folder}" if failed else 0


if __name__ == "__main__":
    sys.exit((fuzz if len(sys.argv) > 3 else fuzz_all)(Path(sys.argv[1]), *sys.argv[2:]))
