import argparse
import json
import sys
from pathlib import Path
from random import Random
from typing import Any

import torch

from archwheel.formats.manifest import installed_manifest
from archwheel.selftest.timing import card_ceilings
from benchmarks.kernels import OURS, attention, fused_a, moe, report
from benchmarks.kernels.run import measure

SUITES = {
    suite.name: suite
    for suite in (attention.SUITE, moe.SUITE, fused_a.SUITE, attention.FP8_SUITE, moe.MXFP8_SUITE)
}
CONTENDERS = list(dict.fromkeys(name for suite in SUITES.values() for name in suite.contenders))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.kernels",
        description="Times the installed wheel's kernels beside their peers.",
    )
    parser.add_argument("--ops", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--standard", action="store_true", help="skip the other shapes")
    parser.add_argument("--sweep", type=int, metavar="SEED", help="time random shapes instead")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="results folder")
    args = parser.parse_args()
    manifest = installed_manifest()
    if not torch.cuda.is_available():
        parser.exit(3, "The benchmark needs a GPU, and torch sees none.\n")
    if manifest is None and OURS in args.only:
        parser.exit(3, "No compiled archwheel wheel is installed; run `nox -s bench`.\n")

    results: dict[str, Any] = {
        "schema": 1,
        "wheel": manifest.version if manifest else "(no kernels)",
        "card": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "ceilings": card_ceilings()._asdict(),
        "sweep": args.sweep,
        "cases": [],
    }
    args.out.mkdir(parents=True, exist_ok=True)
    for suite in (SUITES[name] for name in args.ops):
        if args.sweep is None:
            cases = suite.cases(not args.standard)
        elif suite.sweep:
            cases = suite.sweep(Random(args.sweep))
        else:
            print(f"{suite.name} has no sweep", file=sys.stderr)
            continue
        for record in measure(suite, cases, args.only):
            results["cases"].append(record)
            (args.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")

    tables = report.markdown(results)
    (args.out / "results.md").write_text(tables)
    print(tables)
    if OURS not in args.only:
        return 0
    report.plot(results, args.out / "results.png")
    return int(any(OURS in record["not_run"] for record in results["cases"]))


if __name__ == "__main__":
    sys.exit(main())
