"""A diagnosis as one screen of text, or as JSON."""

import json
import platform
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from archwheel import __version__
from archwheel.arch.image import Image
from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.doctor.diagnosis import Diagnosis
from archwheel.doctor.facts import Facts
from archwheel.runtime.support import Feature, Support

FORMAT_VERSION = 1


def to_text(diagnosis: Diagnosis) -> str:
    facts = diagnosis.facts
    lines = _heading(facts, {"Wheel": [_wheel_line(facts)], "Triton": _triton_lines(facts)})
    if diagnosis.supports:
        lines += ["", "Back ends" if facts.torch else "Back ends, once torch works"]
        lines += _support_lines(diagnosis.supports)
    return _with_conclusion(lines, diagnosis)


def projects_to_text(diagnosis: Diagnosis, answers: Sequence[str]) -> str:
    """`answers` are the verifier's sentences."""
    lines = _heading(diagnosis.facts, {})
    if answers:
        lines += ["", *answers]
    if diagnosis.supports:
        lines += ["", "Ops", *_support_lines(diagnosis.supports)]
    return _with_conclusion(lines, diagnosis)


def projects_to_json(diagnosis: Diagnosis, verify_json: str) -> str:
    torch, verified = diagnosis.facts.torch, json.loads(verify_json)
    return _document(
        diagnosis,
        torch={"version": torch and torch.version, "cuda": torch and torch.cuda},
        verdicts=verified["verdicts"] if diagnosis.facts.sms else {},
        distributions=verified["distributions"],
    )


def to_json(diagnosis: Diagnosis) -> str:
    facts = diagnosis.facts
    torch, manifest = facts.torch, facts.manifest
    sections = {
        "torch": {
            "version": torch and torch.version,
            "cuda": torch and torch.cuda,
            "error": facts.torch_error,
            "images": {str(sm): _text(_torch_image(facts, sm)) for sm in facts.sms},
        },
        "wheel": {
            "version": manifest.version if manifest else __version__,
            "cuda": manifest and manifest.stack.cuda,
            "targets": [str(sm) for sm in manifest.targets] if manifest else [],
            "error": facts.load_error,
        },
        "triton": {
            str(sm): {
                "ok": verdict.rejection is None,
                "version": verdict.assembler and verdict.assembler.triton_version,
                "ptxas": verdict.assembler and verdict.assembler.path,
                "ptxas_version": verdict.assembler and verdict.assembler.version,
                "reason": verdict.rejection and verdict.rejection.reason,
            }
            for sm, verdict in facts.triton.items()
        },
    }
    return _document(diagnosis, **sections)


def _document(diagnosis: Diagnosis, **sections: object) -> str:
    facts = diagnosis.facts
    local = facts.local
    document = {
        "schema": FORMAT_VERSION,
        "ok": diagnosis.ok,
        "targets": [str(sm) for sm in facts.sms],
        "gpus": [{"index": gpu.index, "name": gpu.name, "sm": str(gpu.sm)} for gpu in local.gpus],
        "driver": {
            "version": local.driver,
            "cuda": _driver_cuda(facts),
            "no_gpu_because": local.absent_because,
        },
        **sections,
        "ops": [
            {
                "name": support.op,
                "sm": str(support.sm),
                "backend": support.backend if facts.torch else None,
                "variant": support.variant,
                "image": _text(support.image),
                "rejected": [
                    {"backend": each.backend, "cause": each.cause, "reason": each.reason}
                    for each in support.rejected
                ],
                "features": list(map(_feature_document, support.features)),
            }
            for support in diagnosis.supports
        ],
        "problems": [asdict(problem) for problem in diagnosis.problems],
        "notes": diagnosis.notes,
    }
    return json.dumps(document, indent=1)


def _feature_document(feature: Feature) -> dict[str, object]:
    why_not = {key: getattr(feature.rejection, key, None) for key in ("cause", "reason", "fix")}
    served = {"name": feature.name, "variant": feature.variant, "image": _text(feature.image)}
    return served | why_not


def _heading(facts: Facts, more: dict[str, list[str]]) -> list[str]:
    rows = {
        "GPUs": _gpu_lines(facts),
        "Driver": [_driver_line(facts)],
        "Python": [f"{platform.python_version()} on {platform.machine()}, in {sys.prefix}"],
        "torch": _torch_lines(facts),
    }
    return [
        f"{'' if row else label:8}{value}"
        for label, values in (rows | more).items()
        for row, value in enumerate(values)
    ]


def _with_conclusion(body: Sequence[str], diagnosis: Diagnosis) -> str:
    lines = [*body, "", *diagnosis.notes] if diagnosis.notes else list(body)
    messages_by_fix = defaultdict(list)
    for problem in diagnosis.problems:
        messages_by_fix[problem.fix].append(problem.message)
    for fix, messages in messages_by_fix.items():
        lines += ["", *(f"Problem: {message}" for message in messages), f"    Fix: {fix}"]
    if diagnosis.ok:
        lines += ["", "No problems."]
    return "\n".join(map(_one_plain_line, lines))


def _gpu_lines(facts: Facts) -> list[str]:
    if facts.named:
        return [f"SM {', '.join(map(str, facts.sms))} (from --arch)"]
    alike = defaultdict(list)
    for gpu in facts.local.gpus:
        alike[f"{gpu.name}, SM {gpu.sm}"].append(str(gpu.index))
    lines = [f"{','.join(indexes)}: {card}" for card, indexes in alike.items()]
    return lines or [f"none: {facts.local.absent_because}"]


def _driver_cuda(facts: Facts) -> str | None:
    return dotted(facts.local.driver_cuda or ()) or None


def _driver_line(facts: Facts) -> str:
    driver = facts.local.driver
    return f"{driver}, which knows CUDA {_driver_cuda(facts)}" if driver else "none"


def _torch_image(facts: Facts, sm: Sm) -> Image | None:
    return facts.torch.image_for(sm) if facts.torch else None


def _torch_lines(facts: Facts) -> list[str]:
    torch = facts.torch
    if torch is None:
        return ["cannot be imported" if facts.torch_error else "not installed"]
    lines = [f"{torch.version}, " + (f"CUDA {torch.cuda}" if torch.cuda else "without CUDA")]
    if torch.images and facts.sms:
        each = (f"{_torch_image(facts, sm) or 'none'} on {sm}" for sm in facts.sms)
        lines.append(f"its own kernels: {', '.join(each)}")
    return lines


def _wheel_line(facts: Facts) -> str:
    manifest = facts.manifest
    if manifest is None:
        return f"{__version__}, " + ("unreadable" if facts.load_error else "the tools alone")
    return (
        f"{manifest.version}, for SM {', '.join(map(str, manifest.targets))}, "
        f"CUDA {manifest.stack.cuda}, torch {manifest.stack.min_torch} or later"
    )


def _triton_lines(facts: Facts) -> list[str]:
    if not facts.triton_installed:
        return ["not installed"]
    alike = defaultdict(list)
    for sm, verdict in facts.triton.items():
        if tool := verdict.assembler:
            knows = "does not know" if verdict.rejection else "knows"
            alike[f"{tool.triton_version}, whose ptxas {tool.version} {knows}"].append(str(sm))
        else:
            alike["broken, on"].append(str(sm))
    return [f"{text} SM {', '.join(sms)}" for text, sms in alike.items()] or ["installed"]


def _support_lines(supports: Sequence[Support]) -> Iterator[str]:
    width = max(len(support.op) for support in supports)
    said: dict[str, str] = {}
    for support in supports:
        head = f"  {support.sm!s:5} {support.op:{width}}  {support.backend or 'none':9}  "
        if image := support.image:
            how = "compiled by the driver from" if image.ptx else "native"
            yield f"{head}variant {support.variant}, {how} {image}"
        for each in support.rejected:
            repeated = said.get(each.backend) == each.reason
            yield f"{head}not {each.backend}: {'as above' if repeated else each.reason}"
            said[each.backend] = each.reason
            head = " " * len(head)
        yield from (f"{'':{len(head)}}{feature}" for feature in support.features)


def _text(image: Image | None) -> str | None:
    return str(image) if image else None


def _one_plain_line(line: str) -> str:
    """Error texts come from other packages, and may hold line breaks and escape codes."""
    return "".join(each if each.isprintable() else " " for each in line).rstrip()
