"""`archwheel index add`, `yank` and `unyank`."""

import argparse
from pathlib import Path

from archwheel.index.add import add_files, set_yanked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    summaries = {
        "add": "verify wheels, then publish all of them or none",
        "yank": "stop offering files; they stay for whoever has pinned them",
        "unyank": "offer yanked files again",
    }
    for name, summary in summaries.items():
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("folder", metavar="DIR", type=Path, help="the index")
        if name == "add":
            action.add_argument(
                "files", metavar="WHEEL", type=Path, nargs="+", help="wheels and the sdist"
            )
        else:
            action.add_argument(
                "names",
                metavar="NAME",
                nargs="+",
                help="a file name, a version such as 0.1.0+cu130.sm86, or a release such as 0.1.0",
            )
        if name == "yank":
            action.add_argument("--reason", default="", help="shown to whoever installs them")


def run(args: argparse.Namespace) -> int:
    if args.action == "add":
        for entry, new in add_files(args.folder, args.files):
            state = "published" if new else "already published"
            yanked = "" if entry.yanked is None else " (yanked)"
            print(f"{state} in {entry.root}/: {entry.filename}{yanked}")
    else:
        reason = args.reason if args.action == "yank" else None
        for entry in set_yanked(args.folder, args.names, reason):
            print(f"{args.action}ed {entry.filename}")
    return 0
