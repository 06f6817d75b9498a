"""`archwheel toolchain`. Standard output is for the shell: eval "$(archwheel toolchain)"."""

import argparse
import os
import platform
import shlex

from archwheel.build.foreign.cuda_home import provide_cuda_home
from archwheel.project.stacks import find_stack, stack_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stacks = f"{', '.join(stack_table())} or newest"
    parser.add_argument("--stack", default="default", metavar="NAME", help=stacks)


def run(args: argparse.Namespace) -> int:
    home = provide_cuda_home(find_stack(args.stack), None, platform.machine())
    for name, value in home.variables.items():
        print(f"export {name}={shlex.quote(value)}")
    for name, folders in home.search_paths.items():
        first = shlex.quote(os.pathsep.join(map(str, folders)))
        print(f'export {name}={first}"${{{name}:+:${name}}}"')
    return 0
