"""The steps of a release on GitHub. sessions/pipeline.py runs them; docs/pipeline.md explains."""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from archwheel.build import pack
from archwheel.build.fetch import cache_folder
from archwheel.build.release import check_release, plan_release
from archwheel.build.request import Request
from archwheel.build.source import SourceTree
from archwheel.build.toolkit import pinned_toolkit
from archwheel.errors import ArchwheelError, GapError, InputError, ToolchainError
from archwheel.formats.local_version import FAT
from archwheel.index.add import add_files
from archwheel.project.stacks import find_stack, stack_table

SOURCE = SourceTree(Path(__file__).resolve().parent.parent)
RUNNERS = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}
PAGES_BRANCH = "gh-pages"
_COMMITTER = ["-c", "user.name=archwheel release", "-c", "user.email=release@archwheel.invalid"]


def matrix() -> list[dict[str, str]]:
    return [
        {"stack": stack.name, "cpu": cpu, "runner": RUNNERS[cpu]}
        for stack in stack_table().values()
        if stack.published
        for cpu in stack.cpus
    ]


def release_wheels(stack: str, cpu: str) -> dict[str, str]:
    """The arch list of each wheel by its file name, the fat wheel first."""
    plan = plan_release(Request(stack=stack, platform=cpu), SOURCE)
    tag = pack.manylinux_tag(cpu)
    return {
        f"archwheel-{SOURCE.version}+{wheel.local_version}-py3-none-{tag}.whl": (
            FAT if wheel.local_version.slice == FAT else str(*wheel.arch.targets)
        )
        for wheel in plan.wheels
    }


def cibuildwheel_environment(stack: str, cpu: str, arch: str) -> dict[str, str]:
    # The cache has one path inside and outside the container: conda packages hold their own path.
    cache = cache_folder()
    settings = [f"stack={stack}", f"arch={arch}", "local-version=true", f"build-dir={cache}/build"]
    variables = {"ARCHWHEEL_CACHE": cache, "SCCACHE_DIR": cache / "sccache"}
    passed = [name for name in os.environ if name.startswith("SCCACHE_") and name not in variables]
    mount = shlex.quote(f"--volume={cache}:{cache}")
    engine = os.environ.get("CIBW_CONTAINER_ENGINE", "docker")
    return {
        "CIBW_ARCHS": cpu,
        "CIBW_CONFIG_SETTINGS": shlex.join(settings),
        "CIBW_CONTAINER_ENGINE": f"{engine}; create_args: {mount}; disable_host_mount: true",
        "CIBW_ENVIRONMENT": " ".join(f"{k}={shlex.quote(str(v))}" for k, v in variables.items()),
        "CIBW_ENVIRONMENT_PASS_LINUX": " ".join([*passed, "MAX_JOBS"]),
    }


def print_matrix(options: argparse.Namespace) -> None:
    if options.tag and options.tag != f"v{SOURCE.version}":
        raise InputError(
            f"the tag is {options.tag!r} but the sources say {SOURCE.version}; "
            f"tag v{SOURCE.version}, or change __version__ and tag that commit"
        )
    fat = next(iter(release_wheels("default", "x86_64"))).removesuffix("x86_64.whl")
    lines = f"matrix={json.dumps(matrix())}\ngpu-wheel-prefix={fat}\n"
    print(lines, end="")
    if output := os.environ.get("GITHUB_OUTPUT"):
        with Path(output).open("a") as file:
            file.write(lines)


def build_wheels(options: argparse.Namespace) -> None:
    stack = find_stack(options.stack)
    wheels = release_wheels(stack.name, options.platform)
    command = [sys.executable, "-m", "cibuildwheel", "--platform=linux"]
    command += ["--config-file=cibuildwheel.toml", f"--output-dir={options.out.resolve()}"]
    if options.dry_run:
        command.append("--print-build-identifiers")
    else:
        (cache_folder() / "sccache").mkdir(parents=True, exist_ok=True)
        # The images have no conda client, so a toolkit from conda-forge is fetched out here.
        if stack.conda:
            pinned_toolkit(stack)
    for name, arch in wheels.items():
        print(name, flush=True)
        environment = os.environ | cibuildwheel_environment(stack.name, options.platform, arch)
        # The audit must install the verifier for itself, not find this checkout on its path.
        environment.pop("PYTHONPATH", None)
        if subprocess.run(command, env=environment, cwd=SOURCE.root).returncode:
            raise ToolchainError(
                f"cibuildwheel did not build {name}; see its output above. With no container "
                "engine, `nox -s release -- --no-index` builds the same wheels"
            )


def collect(options: argparse.Namespace) -> None:
    """Check that the folder holds a whole release, and add the files that need no compiler."""
    folder = options.folder
    expected = {name for job in matrix() for name in release_wheels(job["stack"], job["cpu"])}
    present = {path.name for path in folder.glob("*.whl") if not path.name.endswith("-any.whl")}
    faults = [f"  {name} is missing" for name in sorted(expected - present)]
    faults += [f"  {name} is no part of this release" for name in sorted(present - expected)]
    if faults:
        raise GapError("\n".join([f"{folder} is not a whole release:", *faults]))
    check_release(folder / name for name in sorted(expected))
    with tempfile.TemporaryDirectory() as staging:
        for packer in (pack.pack_tools, pack.pack_sdist):
            print(pack.deliver(packer(SOURCE, Path(staging)), folder))


def commit_index(files: Sequence[Path], repository: Path) -> None:
    """Add the files to the index on the pages branch, as one commit. Nothing is pushed."""

    def git(*arguments: str, cwd: Path = repository, check: bool = True) -> str:
        result = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
        if check and result.returncode:
            raise ToolchainError(f"git {' '.join(arguments)} failed: {result.stderr.strip()}")
        return result.stdout.strip()

    # The remote's branch comes first: a local one may be out of date.
    names = (f"refs/remotes/origin/{PAGES_BRANCH}", f"refs/heads/{PAGES_BRANCH}")
    commits = (git("rev-parse", "--verify", "--quiet", name, check=False) for name in names)
    start = next(filter(None, commits), None) or git(
        *_COMMITTER, "commit-tree", git("hash-object", "-t", "tree", os.devnull), "-m", "Start"
    )
    with tempfile.TemporaryDirectory() as temporary:
        pages = Path(temporary, "pages")
        git("worktree", "add", "--detach", str(pages), start)
        try:
            add_files(pages, files)
            git("add", "--all", "--force", cwd=pages)
            if git("status", "--porcelain", cwd=pages):
                git(*_COMMITTER, "commit", "--message", f"Publish {SOURCE.version}", cwd=pages)
            git("branch", "--force", PAGES_BRANCH, git("rev-parse", "HEAD", cwd=pages))
        finally:
            git("worktree", "remove", "--force", str(pages))


def publish(options: argparse.Namespace) -> None:
    files = sorted([*options.folder.glob("*.whl"), *options.folder.glob("*.tar.gz")])
    if not files:
        raise InputError(f"{options.folder} holds no wheel; fill it with `nox -s wheels`")
    commit_index(files, SOURCE.root)
    print(f"The index is on branch {PAGES_BRANCH}; `git push origin {PAGES_BRANCH}` publishes it.")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="nox -s")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("matrix")
    command.add_argument("--tag", help="refuse unless it is v and the version of the sources")
    command.set_defaults(run=print_matrix)
    command = commands.add_parser("wheels")
    command.add_argument("--stack", default="default")
    command.add_argument("--platform", default=platform.machine(), choices=RUNNERS)
    command.add_argument("--out", type=Path, default=SOURCE.root / "dist/release")
    command.add_argument("--dry-run", action="store_true", help="print the build identifiers")
    command.set_defaults(run=build_wheels)
    for name, run in (("collect", collect), ("publish", publish)):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path, nargs="?", default=SOURCE.root / "dist/release")
        command.set_defaults(run=run)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except ArchwheelError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
