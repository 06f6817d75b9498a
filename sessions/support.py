import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from archwheel.build.source import SourceTree
from archwheel.build.support import check_support_page, merge_evidence, write_support_page
from archwheel.errors import ArchwheelError, InputError
from sessions import ROOT


@nox.session(python=False)
def support(session: nox.Session) -> None:
    """Merge evidence files from GPU runs, and write docs/support.md."""
    parser = argparse.ArgumentParser(prog="nox -s support --")
    parser.add_argument("files", nargs="*", metavar="FILE", help="from the GPU suite or selftest")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    args = parser.parse_args(session.posargs)
    update_support([Path(session.invoked_from, name) for name in args.files], check=args.check)


def update_support(files: Sequence[Path] = (), *, check: bool) -> None:
    source = SourceTree(ROOT)
    try:
        if check and files:
            raise InputError("--check changes nothing, so it takes no files")
        if check:
            check_support_page(source)
        else:
            merge_evidence(source, files)
            write_support_page(source)
    except ArchwheelError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
