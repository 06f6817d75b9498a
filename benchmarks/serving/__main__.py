"""`vllm serve` with the plugin beside stock, on gpt-oss-20b's dimensions with random weights.

    python -m benchmarks.serving [--folder /dev/shm] [--json FILE] [-- OPTIONS OF vllm serve]

The servers share one card, with about 21 GB each, and take turns to be timed.
"""

import argparse
import signal
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.gpt_oss_checkpoint import write_checkpoint
from benchmarks.serving.report import OURS, STOCK, Report
from benchmarks.serving.workload import FULL, TOY

_EVERY_SIDE = (
    "--no-enable-prefix-caching",  # the prompts repeat
    "--gpu-memory-utilization=0.05",  # with a cache of a set size, only a check at the start
    "--logprobs-mode=raw_logits",
    "--max-logprobs=-1",
    "--disable-uvicorn-access-log",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="where the 14 GB checkpoint is put for the run")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="a toy model, to try the script")
    parser.add_argument(
        "--moe-backends",
        nargs="*",
        default=["humming"],
        metavar="NAME",
        help="a further stock server for each of these (default: humming)",
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=900,
        metavar="SECONDS",
        help="how long those further servers may take after the first two are ready",
    )
    parser.add_argument(
        "--sweep-seconds",
        type=float,
        default=900,
        help="the most that a server may spend on being warmed up for steps of many sizes",
    )
    parser.add_argument("options", nargs="*", help="after --, options for every `vllm serve`")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    for folder in (arguments.folder, arguments.json and arguments.json.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder; create it first")
    if find_spec("vllm") is None:
        parser.exit(3, "This needs vLLM. Run: pip install vllm\n")
    if not entry_points(group="vllm.general_plugins", name="archwheel"):
        parser.exit(3, "vLLM cannot find the plugin, and would time itself. Install archwheel.\n")
    if not arguments.tiny and not torch.cuda.is_available():
        parser.exit(3, "This needs a GPU with 70 GB. `nox -s vllm` tries the script without one.\n")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # These need vLLM's dependencies.
    from benchmarks.serving import stock_routing
    from benchmarks.serving.run import Run, note
    from benchmarks.serving.server import Server

    # The servers are in sessions of their own, and would outlive this process.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    workload, on_gpu = TOY if arguments.tiny else FULL, torch.cuda.is_available()
    sides: dict[str, list[str]] = {OURS: [], STOCK: [stock_routing.OPTION]}
    sides |= {f"stock, {name}": [f"--moe-backend={name}"] for name in arguments.moe_backends}
    setting = {"card": torch.cuda.get_device_name() if on_gpu else "none"}
    setting |= {package: version(package) for package in ("vllm", "torch")}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.folder)))
        # Apart from the checkpoint, because compiled code cannot be loaded from every /dev/shm.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="serving-")))
        write_checkpoint(folder, workload.size, "cuda" if on_gpu else "cpu")
        torch.cuda.empty_cache()
        note(f"the checkpoint is written; the servers' logs are in {scratch}")
        servers = []
        for index, (side, own) in enumerate(sides.items()):
            options = [*_EVERY_SIDE, *workload.options, *arguments.options, *own]
            server = Server(
                side,
                folder,
                scratch / str(index),
                options,
                plugin=side == OURS,
                profiled_steps=workload.profiled_steps,
            )
            servers.append(stack.enter_context(server))

        run = Run(servers, workload, Report(setting, list(sides), arguments.json))
        run.start(arguments.patience, arguments.sweep_seconds)
        run.compare_logits()
        for batch in workload.batches:
            run.time_batch(batch, arguments.repeats)
        run.time_stream()
        run.profile()  # last, because the profiler leaves its hooks in the process
        if on_gpu:
            run.stop(lambda: torch.cuda.mem_get_info()[0])
    for failure in run.failures:
        print(failure, file=sys.stderr)
    return 1 if run.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted; the servers are stopped.")
