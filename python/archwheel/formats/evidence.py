"""Which compiled code has passed the GPU suite on which GPU. Standard library only.

A run counts for the device code that ran, which it names by hash. Format 1 had only the hash of
the sources, so its runs count for wheels that carry that hash.
"""

import fcntl
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import BuiltVariant, Manifest

FORMAT_VERSION = 2
PACKAGED_EVIDENCE = Path(__file__).parents[1] / "evidence.json"


@dataclass(frozen=True, order=True)
class Run:
    op: str
    variant: str
    image: Image
    device: Sm
    gpu: str
    stack: str
    # Of sources that are known to compile to that image. It spares compiling them to find out.
    source_hash: str
    image_hash: str = ""
    # For PTX: of the cubin that the same build assembled from it.
    cubin_hash: str = ""

    @property
    def is_modelled(self) -> bool:
        """The GPU cannot run that image, and ran its source with a model of what it lacks."""
        return not self.image.runs_on(self.device)


def run_of(manifest: Manifest, op: str, variant: str, device: Sm, gpu: str) -> Run:
    """What to record once that variant of this wheel has passed on this GPU."""
    built = next(each for each in manifest.ops[op].variants if each.name == variant)
    image = built.image_for(device)
    if image is None:
        raise ValueError(f"{op}'s variant {variant} has no image that runs on {device}")
    hashes = built.image_hashes
    cubin_hash = hashes.get(image._replace(ptx=False), "") if image.ptx else ""
    origin = manifest.stack.name, built.source_hash
    return Run(op, variant, image, device, gpu, *origin, hashes.get(image, ""), cubin_hash)


def record_runs(
    path: Path, manifest: Manifest, device: Sm, gpu: str, passed: Iterable[tuple[str, str]]
) -> list[Run]:
    """Adds to `path` that each (op, variant) of this wheel passed on this GPU."""
    runs = [run_of(manifest, op, variant, device, gpu) for op, variant in passed]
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
    """How far the code that those sources give a variant for `sm` was exercised.

    One of "run", "run as PTX on 9.0", "compiled, and modelled on 9.0" and "compiled".
    """
    return _standing((run for run in runs if run.source_hash == source_hash), op, variant, sm)


def built_standing(runs: Iterable[Run], op: str, variant: BuiltVariant, sm: Sm) -> str:
    """The same for a wheel's variant, by the code that it holds."""
    image = variant.image_for(sm)
    digest = variant.image_hashes.get(image) if image else None
    if digest is None:
        return standing(runs, op, variant.name, variant.source_hash, sm)
    same_code = (run for run in runs if digest in (run.image_hash, run.cubin_hash))
    return _standing(same_code, op, variant.name, sm)


def _standing(runs: Iterable[Run], op: str, variant: str, sm: Sm) -> str:
    own = [run for run in runs if (run.op, run.variant) == (op, variant)]
    valid = [run for run in own if run.image.sm == sm]
    if any(run.device == sm and not run.image.ptx for run in valid):
        return "run"
    if hosts := _devices(run for run in valid if run.image.ptx):
        return f"run as PTX on {hosts}"
    hosts = _devices(run for run in own if run.is_modelled and run.image.runs_on(sm))
    return f"compiled, and modelled on {hosts}" if hosts else "compiled"


def _devices(runs: Iterable[Run]) -> str:
    return ", ".join(map(str, sorted({run.device for run in runs})))


def _parse(text: str | bytes, path: Path) -> list[Run]:
    try:
        document = json.loads(text)
        schema = document["schema"]
        if schema in (1, FORMAT_VERSION):
            return list(map(_read_run, document["runs"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not an evidence file ({error!r})") from error
    raise InputError(
        f"{path} has format {schema!r} and this archwheel reads formats 1 to {FORMAT_VERSION}; "
        "upgrade archwheel"
    )


def _read_run(row: dict[str, str]) -> Run:
    texts = {key: str(row[key]) for key in ("op", "variant", "gpu", "stack", "source_hash")}
    texts |= {key: str(row.get(key, "")) for key in ("image_hash", "cubin_hash")}
    return Run(image=Image.from_name(row["image"]), device=Sm.from_dotted(row["device"]), **texts)
