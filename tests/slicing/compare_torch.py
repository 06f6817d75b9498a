"""Slices the installed torch and torchvision for the local GPU, and compares them op by op.

    python tests/slicing/compare_torch.py [--arch 9.0 --device cpu] [--folder DIR]

It needs about 4 GB of disk. With `--device cpu` it shows only that the slices load and run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

PACKAGES = {"torch": "torch/lib/libtorch_cuda.so", "torchvision": "torchvision/_C.so"}
OPS = Path(__file__).with_name("torch_ops.py")


def wheel_of_installed(name, folder):
    installed = distribution(name)
    lines = installed.read_text("WHEEL").splitlines()
    tag = next(line.removeprefix("Tag: ") for line in lines if line.startswith("Tag: "))
    wheel = folder / f"{name}-{installed.version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
        for file in installed.files:
            if file.parts[0] != ".." and file.suffix != ".pyc" and file.locate().is_file():
                archive.write(file.locate(), str(file))
    return wheel


def install_slice(name, arch, folder):
    wheel = wheel_of_installed(name, folder)
    command = [sys.executable, "-m", "archwheel", "slice", wheel, "--arch", arch, "--out", folder]
    sliced = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    with zipfile.ZipFile(sliced) as archive:
        archive.extractall(folder / "site")
    before = Path(distribution(name).locate_file(PACKAGES[name])).stat().st_size
    after = (folder / "site" / PACKAGES[name]).stat().st_size
    print(f"{PACKAGES[name]}: {before:,} bytes to {after:,}", flush=True)
    assert after < before


def run_ops(device, output, site=None):
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    if site:
        environment["PYTHONPATH"] = os.pathsep.join([str(site), os.getenv("PYTHONPATH", "")])
    subprocess.run([sys.executable, OPS, device, output], env=environment, check=True)


def compare(folder):
    import torch

    original, sliced = (torch.load(folder / name) for name in ("original.pt", "sliced.pt"))
    for library in PACKAGES.values():
        assert str(folder / "site" / library) in sliced["mapped"], f"{library} was not the slice"
        assert str(folder / "site" / library) not in original["mapped"]
    assert original["results"].keys() == sliced["results"].keys()
    equal = 0
    for name, (exact, tensors) in original["results"].items():
        tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 1e-4, "atol": 1e-4}
        torch.testing.assert_close(
            sliced["results"][name][1], tensors, **tolerance, msg=f"{name}: {{}}".format
        )
        equal += exact
    count = len(original["results"])
    print(f"{count} cases agree: {equal} bit for bit, and {count - equal} that add atomically")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="native")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--folder", help="where to work, in place of the temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name, ThreadPoolExecutor() as pool:
        folder = Path(name).resolve()
        tasks = [pool.submit(install_slice, each, args.arch, folder) for each in PACKAGES]
        run_ops(args.device, folder / "original.pt")
        for task in tasks:
            task.result()
        # torch's libraries look for NVIDIA's beside their own package.
        (folder / "site/nvidia").symlink_to(distribution("torch").locate_file("nvidia"))
        run_ops(args.device, folder / "sliced.pt", folder / "site")
        compare(folder)


if __name__ == "__main__":
    main()
