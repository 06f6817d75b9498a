"""archwheel selftest"""

import argparse
import sys

from archwheel.errors import GapError, ToolchainError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--speed", action="store_true", help="also time each compiled variant")


def run(args: argparse.Namespace) -> int:
    try:
        from archwheel.selftest.run import run_selftest
    except Exception as error:  # a broken torch can raise anything on import
        raise ToolchainError(
            f"selftest needs a working torch ({type(error).__name__}: {error}); "
            "`archwheel doctor` prints the fix"
        ) from error
    print("Checking each op against the float32 reference...", file=sys.stderr)
    report = run_selftest(speed=args.speed)
    print(report.to_json() if args.json else report.to_text())
    return 0 if report.ok else GapError.exit_code
