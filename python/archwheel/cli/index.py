"""`archwheel index add`, `yank` and `unyank`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from archwheel.cli.long_task import cleaning_up_when_terminated
from archwheel.index.add import add_files, set_yanked
from archwheel.index.catalog import CATALOG_NAME, Entry, catalog_from_json
from archwheel.index.roots import UNKNOWN_TORCH
from archwheel.index.variants import offered_variants, wrongly_given_to
from archwheel.runtime.fit import numbers
from archwheel.verify import FAIL_LEVELS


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
            _add_options(action)
        else:
            action.add_argument(
                "names",
                metavar="NAME",
                nargs="+",
                help="a file name, or a version such as 0.1.0+cu130.sm86, 0.1.0 or vllm==0.17.0",
            )
        if name == "yank":
            action.add_argument("--reason", default="", help="shown to whoever installs them")


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="WHEEL", type=Path, nargs="+", help="any project's wheels and sdists")
    add(
        "--fail-on",
        choices=[level.value for level in FAIL_LEVELS],
        type=str.lower,
        default="gap",
        help="refuse a wheel with this verdict, or a worse one, on its own GPUs (default: gap)",
    )
    add("--ignore", metavar="PATTERN", action="append", default=[], help="as in `archwheel verify`")
    add(
        "--torch",
        metavar="VERSION",
        type=_torch,
        help="the torch of wheels that do not name theirs",
    )
    add("--variants", action="store_true", help="experimental: also write the wheel-variants form")


def _torch(text: str) -> str:
    if len(numbers(text)) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a torch release such as 2.11")
    return ".".join(map(str, numbers(text)))


def run(args: argparse.Namespace) -> int:
    if args.action != "add":
        reason = args.reason if args.action == "yank" else None
        for entry in set_yanked(args.folder, args.names, reason):
            print(f"{args.action}ed {entry.filename}")
        return 0
    ignore = [part.strip() for each in args.ignore for part in each.split(",") if part.strip()]
    options = {"fail_on": args.fail_on, "torch": args.torch, "variants": args.variants}
    with cleaning_up_when_terminated():
        added = add_files(args.folder, args.files, ignore=ignore, **options)
    for entry, new in added:
        state = "published" if new else "already published"
        yanked = "" if entry.yanked is None else " (yanked)"
        print(f"{state} in {entry.root}/: {entry.filename}{yanked}")
    catalog = args.folder / CATALOG_NAME
    entries = catalog_from_json(catalog.read_bytes(), str(catalog))
    for note in dict.fromkeys(_notes([entry for entry, _ in added], entries, args.variants)):
        print(note, file=sys.stderr)
    return 0


def _notes(added: Sequence[Entry], entries: Sequence[Entry], variants: bool) -> Iterator[str]:
    offered = offered_variants(entries)
    for entry in added:
        for verdict in sorted(set(entry.verdicts.values()) - {"runs", None}, key=str):
            sms = ", ".join(str(sm) for sm, each in entry.verdicts.items() if each == verdict)
            yield f"{entry.filename}: {verdict} on {sms}; `archwheel verify` says why"
        if UNKNOWN_TORCH in entry.root:
            yield (
                f"{entry.filename} loads only under the torch that it was built with, and does not "
                "say which; give `index add` the next ones with --torch VERSION"
            )
        if not variants or entry.manifest is None or entry.yanked is not None:
            continue
        if any(each.path == entry.path for each in offered):
            yield f"experimental: wheel variants for uv are in {entry.variants_root}/"
        elif entry.variant:
            sms = ", ".join(map(str, wrongly_given_to(entry, offered)))
            yield (
                f"{entry.filename} is left out of the variants, since uv would give it to SM {sms} "
                "too, which it does not serve; add a slice for that as well"
            )
        else:
            yield f"{entry.filename} is left out of the variants, where its GPUs have no free label"
