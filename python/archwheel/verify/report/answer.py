"""The report's first lines: whether each distribution runs, in plain words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archwheel.arch.sm import Sm
from archwheel.verify.keep import is_nvidias
from archwheel.verify.report.outline import counted
from archwheel.verify.results import DistributionRow, Problem, Report
from archwheel.verify.status import Status
from archwheel.verify.verdict import Verdict

_MOST_NAMED = 4
# Letters whose names start with a vowel.
_TAKES_AN = "AEFHILMNORSX"
_STOPPED_BY = {
    "other-cpu": "it is built for another CPU",
    "driver-too-old": "the driver is too old",
    "undefined-symbol": "it does not load, for lack of a symbol",
    "platform-tag": "its name promises systems that it does not load on",
    "shared-memory": "it asks for more shared memory than there is",
}
_DOUBTED_FOR = {
    "compiled-at-run-time": "kernels that it compiles at run time were not seen",
    "guarded-code": "part of a kernel may be compiled out in {}",
    "not-built-for-jetson": "it is not built for Jetson",
    "not-read": "it comes only as source code, and was not read",
    "uneven-builds": "only some of its CUDA builds have code",
    "op-partial": "only some kernels can run in {}",
    "library-partial": "only some of its kernels can run",
}


class Answer(NamedTuple):
    verdict: Verdict
    text: str


def answers(report: Report) -> list[Answer]:
    """Worst first. GPUs with the same answer share a sentence, as do distributions that run."""
    subjects: dict[tuple[Verdict, str, tuple[Sm, ...], str], list[str]] = {}
    inputs = Counter(row.input for row in report.distributions)
    # NVIDIA's packages come with the one that the user asked about, so that one goes first.
    for row in sorted(
        report.distributions,
        key=lambda row: (not row.version or is_nvidias(row.name, ""), not row.has_device_code),
    ):
        if not row.has_device_code and not row.causes:
            continue
        targets: dict[tuple[Verdict, str], list[Sm]] = {}
        for sm, verdict in row.verdicts.items():
            targets.setdefault((verdict, _sentence(row, sm)), []).append(sm)
        label = row.label
        if not row.version and inputs[row.input] > 1 and row.name == row.input:
            label = f"The rest of {label}"
        for (verdict, sentence), sms in targets.items():
            is_news = verdict is Verdict.BROKEN and not is_nvidias(row.name, "")
            alone = label if is_news or label != row.label else ""
            subjects.setdefault((verdict, sentence, tuple(sms), alone), []).append(label)
    found = []
    for (verdict, sentence, on, _), labels in subjects.items():
        names = list(dict.fromkeys(labels))
        subject = _listed(names) if len(names) == 1 else f"Each of {_listed(names, _MOST_NAMED)}"
        joint = "or" if sentence.startswith(("does not", "may not", "cannot", "has no")) else "and"
        gpus = _listed([_gpu(report, sm) for sm in on], joint=joint)
        if len(names) > 1 and sentence.startswith("does not run"):
            subject = f"None of {_listed(names, _MOST_NAMED)}"
            sentence = sentence.replace("does not run", "runs").replace(": its ", ": their ")
        found.append(Answer(verdict, f"{subject} {sentence.replace('<GPU>', gpus)}."))
    return sorted(found, key=lambda answer: -answer.verdict.severity)


def _sentence(row: DistributionRow, sm: Sm) -> str:
    verdict = row.verdicts[sm]
    causes = [each for each in row.causes_on(sm) if each.verdict is verdict]
    codes = {each.code for each in causes}
    if verdict is Verdict.RUNS:
        return "runs on <GPU>"
    if verdict is Verdict.BROKEN:
        named = filter(None, map(_gist, causes))
        return f"does not run on <GPU>: {next(named, 'its main code has nothing for this GPU')}"
    if verdict is Verdict.DOUBT:
        if gist := next(filter(None, map(_gist, causes)), None):
            return f"may not run on <GPU>: {gist}"
        doubts: dict[str, list[Problem]] = {}
        for cause in causes:
            doubts.setdefault(_DOUBTED_FOR[cause.code], []).append(cause)
        if _DOUBTED_FOR["op-partial"] in doubts:
            doubts.pop(_DOUBTED_FOR["library-partial"], None)
        reasons = [reason.format(_subjects(each)) for reason, each in doubts.items()]
        return f"should run on <GPU>, but {_listed(reasons)}"
    if "no-cuda-code" in codes:
        return "has no CUDA code for <GPU> to run"
    if gist := next(
        (each.gist for each in causes if each.gist and (each.covers or each.status)), None
    ):
        return f"cannot use <GPU> as it is installed: {gist}"
    parts = [each for each in causes if each.status or each.covers]
    dead = [each for each in parts if each.status is not Status.UNKNOWN]
    exceptions = [_subjects(dead)] if dead else []
    if unknown := [each for each in parts if each.status is Status.UNKNOWN]:
        exceptions.append(f"{_subjects(unknown)} that cannot be judged")
    others = {_gist(each) for each in causes if each not in parts}
    if "" in others:
        return f"has {counted(len(causes), 'problem')} on <GPU>"
    limits = [f"except for {', and for '.join(exceptions)}"] if exceptions else []
    limits += [f"but {_listed(sorted(others))}"] if others else []
    return f"runs on <GPU>, {', '.join(limits)}"


def _gist(problem: Problem) -> str:
    return problem.gist or _STOPPED_BY.get(problem.code, "")


def _subjects(problems: Sequence[Problem]) -> str:
    ops = {each.op for each in problems if each.op}
    libraries = {path for each in problems if not each.op for path in each.libraries}
    counts = (len(ops), "op"), (len(libraries), "library")
    return " and ".join(counted(*each) for each in counts if each[0])


def _gpu(report: Report, sm: Sm) -> str:
    if (card := report.cards.get(sm)) is None:
        return f"SM {sm}"
    is_spelt_out = not card[1:2].islower()
    return f"{'an' if card[0] in (_TAKES_AN if is_spelt_out else 'AEIOU') else 'a'} {card}"


def _listed(items: Iterable[str], most: int | None = None, joint: str = "and") -> str:
    words = list(items)
    if most and len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else words[0]
