"""Which compiled code has passed the GPU suite on which GPU. Standard library only.

A run counts only while its source hash is that of the code in question.
"""

import fcntl
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest

FORMAT_VERSION = 1
PACKAGED_EVIDENCE = Path(__file__).parents[1] / "evidence.json"


@dataclass(frozen=True, order=True)
class Run:
    op: str
    variant: str
    image: Image
    device: Sm
    gpu: str
    stack: str
    source_hash: str


def record_runs(
    path: Path, manifest: Manifest, device: Sm, gpu: str, passed: Iterable[tuple[str, str]]
) -> list[Run]:
    """Adds to `path` that each (op, variant) of this wheel passed on this GPU."""
    runs = []
    for op, name in passed:
        variant = next(each for each in manifest.ops[op].variants if each.name == name)
        image = variant.image_for(device)
        if image is None:
            raise ValueError(f"{op}'s variant {name} has no image that runs on {device}")
        runs.append(Run(op, name, image, device, gpu, manifest.stack.name, variant.source_hash))
    add_runs(path, runs)
    return runs


def add_runs(path: Path, runs: Iterable[Run]) -> None:
    """Several processes may add to one file at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        text = file.read()
        merged = format_runs([*(_parse(text, path) if text else []), *runs])
        file.truncate(0)
        file.write(merged)


def read_runs(path: Path = PACKAGED_EVIDENCE) -> list[Run]:
    try:
        return _parse(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def format_runs(runs: Iterable[Run]) -> str:
    rows = [
        asdict(run) | {"image": str(run.image), "device": str(run.device)}
        for run in sorted(set(runs))
    ]
    return json.dumps({"schema": FORMAT_VERSION, "runs": rows}, indent=1) + "\n"


def standing(runs: Iterable[Run], op: str, variant: str, source_hash: str, sm: Sm) -> str:
    """How far the code that a variant has for `sm` was exercised.

    One of "run", "run as PTX on 9.0" (or another SM) and "compiled".
    """
    valid = [
        run
        for run in runs
        if (run.op, run.variant, run.source_hash, run.image.sm) == (op, variant, source_hash, sm)
    ]
    if any(run.device == sm and not run.image.ptx for run in valid):
        return "run"
    hosts = sorted({run.device for run in valid if run.image.ptx})
    return f"run as PTX on {', '.join(map(str, hosts))}" if hosts else "compiled"


def _parse(text: str | bytes, path: Path) -> list[Run]:
    try:
        document = json.loads(text)
        schema = document["schema"]
        if schema == FORMAT_VERSION:
            return list(map(_read_run, document["runs"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not an evidence file ({error!r})") from error
    raise InputError(
        f"{path} has format {schema!r} and this archwheel reads format {FORMAT_VERSION}; "
        "upgrade archwheel"
    )


def _read_run(row: dict[str, str]) -> Run:
    texts = {key: str(row[key]) for key in ("op", "variant", "gpu", "stack", "source_hash")}
    return Run(image=Image.from_name(row["image"]), device=Sm.from_dotted(row["device"]), **texts)
