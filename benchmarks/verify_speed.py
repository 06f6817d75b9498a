"""Times `archwheel verify` beside unzip plus `cuobjdump -res-usage`, in alternating rounds.

python benchmarks/verify_speed.py WHEEL... [--arch LIST] [--rounds N]

An environment's folder may stand for a wheel. It is timed alone.
"""

import argparse
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

_SAMPLE_SECONDS = 0.02
# unzip writes only the libraries, which is all that cuobjdump needs.
_PEER = """
unzip -q "$1" '*.so*' -d "$3" &&
find "$3" -type f -exec "$2" -res-usage {} ';'
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory_bytes: int
    with_files_bytes: int


def process_tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from process_tree(int(child))


def resident_bytes(pids: Iterable[int]) -> tuple[int, int]:
    """Without mapped files, and with them. Pages shared after a fork count in each process."""
    sizes: Counter[str] = Counter()
    for pid in pids:
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            sizes.update({key: int(kb) for key, kb in re.findall(r"(\w+):\s+(\d+) kB", status)})
    return sizes["RssAnon"] * 1024, sizes["VmRSS"] * 1024


def measure(command: Sequence[str | Path], good_codes: Sequence[int]) -> Cost:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    samples = [(0, 0)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as child:
        while child.poll() is None:
            samples.append(resident_bytes(process_tree(child.pid)))
            time.sleep(_SAMPLE_SECONDS)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if child.returncode not in good_codes:
        raise SystemExit(f"exit {child.returncode} from: {' '.join(map(str, command))}")
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(seconds, cpu_seconds, *map(max, zip(*samples, strict=True)))


def one_round(wheel: Path, arch: str) -> dict[str, Cost]:
    verify = [sys.executable, "-m", "archwheel", "verify", str(wheel), "--arch", arch]
    if wheel.is_dir():
        return {"verify": measure(verify, [0, 1])}
    if shutil.which("unzip") is None:
        raise SystemExit("the comparison needs unzip; install it")
    files = distribution("nvidia-cuda-cuobjdump").files or []
    cuobjdump = next(Path(file.locate()) for file in files if file.name == "cuobjdump")
    with tempfile.TemporaryDirectory() as folder:
        peer = measure(["sh", "-c", _PEER, "sh", wheel, cuobjdump, folder], [0])
    return {
        "unzip + cuobjdump": peer,
        "verify": measure(verify, [0, 1]),
        "verify --no-ops": measure([*verify, "--no-ops"], [0, 1]),
    }


def print_table(rounds: list[dict[str, Cost]]) -> None:
    print(
        "| Command | Seconds | CPU seconds | Speed-up (range) | Peak memory | With mapped files |"
    )
    print("|---|---|---|---|---|---|")
    for name in rounds[0]:
        costs = [each[name] for each in rounds]
        ratios = [next(iter(each.values())).seconds / each[name].seconds for each in rounds]
        print(
            f"| {name} | {statistics.median(cost.seconds for cost in costs):.1f} "
            f"| {statistics.median(cost.cpu_seconds for cost in costs):.1f} "
            f"| {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {max(cost.memory_bytes for cost in costs) / 1e6:.0f} MB "
            f"| {max(cost.with_files_bytes for cost in costs) / 1e6:.0f} MB |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--arch", default="12.1")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for wheel in args.wheels:
        print(f"\n{wheel.name}, --arch {args.arch}, median of {args.rounds}\n")
        print_table([one_round(wheel, args.arch) for _ in range(args.rounds)])


if __name__ == "__main__":
    main()
