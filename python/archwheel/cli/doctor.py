"""`archwheel doctor`."""

import argparse
import sys
from dataclasses import replace

from archwheel.arch.gpus import local_gpus
from archwheel.arch.parse import ArchList, parse_arch_list
from archwheel.cli.long_task import cleaning_up_when_terminated, default_jobs, progress_bar
from archwheel.cli.verify import driver_branch
from archwheel.doctor.diagnosis import Diagnosis, diagnose
from archwheel.doctor.facts import Facts, gather, gather_without_importing
from archwheel.doctor.projects import diagnose_projects, installed_name
from archwheel.doctor.report import projects_to_json, projects_to_text, to_json, to_text
from archwheel.errors import GapError
from archwheel.index.drivers import cuda_of_driver, driver_of_cuda
from archwheel.verify import verify_paths
from archwheel.verify.inputs import Selection
from archwheel.verify.report.answer import answers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        metavar="NAME",
        nargs="*",
        help="installed distributions, judged with what they need (default: archwheel's own ops)",
    )
    add("--arch", metavar="LIST", action="append", help="the GPUs to judge, if not the local ones")
    add("--driver", type=driver_branch, metavar="N", help="the driver to judge, such as 570")
    add("--json", action="store_true", help="print one JSON document")


def run(args: argparse.Namespace) -> int:
    listed = parse_arch_list(args.arch) if args.arch else ArchList((), ())
    for note in listed.notes:
        print(note, file=sys.stderr)
    local = local_gpus()
    if args.driver:
        local = replace(local, driver=str(args.driver), driver_cuda=cuda_of_driver(args.driver))
    if args.names:
        diagnosis = _judge_projects(args, listed, gather_without_importing(local, listed.targets))
    else:
        diagnosis = diagnose(gather(local, listed.targets))
        print(to_json(diagnosis) if args.json else to_text(diagnosis))
    return GapError.exit_code if diagnosis.problems else 0


def _judge_projects(args: argparse.Namespace, listed: ArchList, facts: Facts) -> Diagnosis:
    names = list(dict.fromkeys(map(installed_name, args.names)))
    known = facts.local.driver_cuda
    with cleaning_up_when_terminated(), progress_bar() as progress:
        report = verify_paths(
            names,
            facts.sms,
            # A forward-compatibility package knows a newer CUDA than its branch does.
            driver=max(facts.local.driver_major or 0, driver_of_cuda(known)) if known else None,
            jobs=default_jobs(),
            progress=progress,
            machines=listed.machines,
            cpus=listed.cpus,
            selection=Selection(with_dependencies=True),
        )
    diagnosis = diagnose_projects(names, facts, report)
    if args.json:
        print(projects_to_json(diagnosis, report.to_json()))
    else:
        sentences = [answer.text for answer in answers(report)] if facts.sms else []
        print(projects_to_text(diagnosis, sentences))
    return diagnosis
