"""`archwheel doctor`."""

import argparse
import sys

from archwheel.arch.gpus import local_gpus
from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm
from archwheel.doctor.diagnosis import diagnose
from archwheel.doctor.facts import gather
from archwheel.doctor.report import to_json, to_text
from archwheel.errors import GapError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch", metavar="LIST", action="append", help="the GPUs to judge, if not the local ones"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def run(args: argparse.Namespace) -> int:
    named: tuple[Sm, ...] = ()
    if args.arch:
        listed = parse_arch_list(args.arch)
        named = listed.targets
        for note in listed.notes:
            print(note, file=sys.stderr)
    diagnosis = diagnose(gather(local_gpus(), named))
    print(to_json(diagnosis) if args.json else to_text(diagnosis))
    return GapError.exit_code if diagnosis.problems else 0
