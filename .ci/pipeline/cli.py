import argparse
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from archwheel.errors import ArchwheelError
from pipeline import actions, container, pages, release


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s")
    steps = parser.add_subparsers(required=True)
    default_out = release.ROOT / "dist/release"

    step = steps.add_parser("matrix")
    step.add_argument("--tag", help="refuse unless it is v and the version of the sources")
    step.set_defaults(run=lambda given: release.print_matrix(given.tag))

    step = steps.add_parser("wheels")
    step.add_argument("--stack", default="default")
    step.add_argument("--platform", default=platform.machine(), choices=release.RUNNERS)
    step.add_argument("--out", type=Path, default=default_out)
    step.add_argument("--dry-run", action="store_true", help="print the build identifiers")
    step.set_defaults(
        run=lambda given: container.build(given.stack, given.platform, given.out, given.dry_run)
    )

    step = steps.add_parser("collect")
    step.add_argument("folder", type=Path, nargs="?", default=default_out)
    step.set_defaults(run=lambda given: release.collect(given.folder))

    step = steps.add_parser("publish")
    step.add_argument("folder", type=Path, nargs="?", default=default_out)
    step.set_defaults(run=lambda given: pages.commit_folder(given.folder, release.ROOT))

    step = steps.add_parser("action")
    step.add_argument("name", choices=actions.ACTIONS)
    step.set_defaults(run=lambda given: actions.run(given.name))

    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except ArchwheelError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        return error.exit_code
