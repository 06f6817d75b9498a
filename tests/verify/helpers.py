import shutil
from importlib.util import find_spec
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.verify import verify_paths
from tests.binary.samples import patched, run, write_wheel

SOURCES = Path(__file__).with_name("sources")
CSRC = Path(__file__).resolve().parents[2] / "csrc"
WHEEL_NAME = "toy-1.0-py3-none-linux_x86_64.whl"
AWKWARD_PATH = 'toy/<img src="x">`|[a](b) \x1b[31m\n\u202e&amp;\u00e9.so'


def compile_host(toolkit, source, output, *flags, compiler="g++"):
    torch = Path(find_spec("torch").origin).with_name("include")
    includes = [f"-I{CSRC}", "-isystem", torch, "-isystem", toolkit.include]
    defines = ["-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
    run(
        compiler,
        "-c",
        "-std=c++20",
        "-O2",
        "-fPIC",
        *includes,
        *defines,
        *flags,
        source,
        "-o",
        output,
    )
    return output


def compile_ops(toolkit, output, names, compiler="g++"):
    """toy::NAME for each name, which calls launch_NAME(int*, int)."""
    listed = " ".join(f"OP({name})" for name in names)
    source = SOURCES / "host_ops.cpp"
    return compile_host(toolkit, source, output, f"-DOPS={listed}", compiler=compiler)


def metadata(name, requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0"]
    return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requires), ""])


def wheel_of(folder, files, *requires):
    described = {**files, "toy-1.0.dist-info/METADATA": metadata("toy", requires)}
    return write_wheel(folder / WHEEL_NAME, described)


def install(site, name, files):
    for path, source in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, site / path)
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(metadata(name, ()))
    (info / "RECORD").write_text("".join(f"{path},,\n" for path in files))


def damaged(source, target, image):
    data = source.read_bytes()
    entries = (entry for fatbin in find_fatbins(Elf(data)) for entry in fatbin.entries)
    offset = next(entry.offset for entry in entries if str(entry.image) == image)
    target.write_bytes(patched(data, offset, b"\xde\xad\xbe\xef"))
    return target


def verify(path, *targets, **options):
    return verify_paths([path], [Sm.from_dotted(each) for each in targets] or None, **options)


def table(rows):
    """Each row's statuses, in the order of the targets."""
    return {row.name: " ".join(row.status.values()) for row in rows}


def verdicts(report):
    return " ".join(report.verdicts.values())


def reason(report, op, sm):
    (row,) = (row for row in report.ops if row.name == op)
    return row.verdicts[Sm.from_dotted(sm)].reason
