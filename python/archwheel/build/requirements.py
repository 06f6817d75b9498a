"""The torch that a compiled wheel needs."""

from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from archwheel.arch.parse import dotted
from archwheel.build.plan import Plan
from archwheel.errors import InputError
from archwheel.formats.manifest import BuiltStack
from archwheel.project.model import Project
from archwheel.runtime.fit import numbers


def built_stack(project: Project, plan: Plan) -> BuiltStack:
    stack, (major, minor, *_) = plan.stack, numbers(plan.stack.torch)
    built = BuiltStack(stack.name, stack.torch, stack.triton, dotted(plan.cuda), stack.min_torch)
    if project.abi == "stable":
        return built
    first, too_new = f"{major}.{minor}", f"{major}.{minor + 1}"
    return replace(built, min_torch=first, torch_below=too_new, classic_abi=True)


def torch_requirement(project: Project, plan: Plan) -> str:
    """The library's need together with the project's own, which it replaces in the wheel."""
    specifier = SpecifierSet(built_stack(project, plan).torch_specifier or "")
    for text in project.dependencies:
        try:
            own = Requirement(text)
        except InvalidRequirement as error:
            raise InputError(f"project.dependencies has {text!r}: {error}") from error
        if own.name.lower() == "torch" and not own.marker:
            specifier &= own.specifier
            named = (each.version.removesuffix(".*") for each in own.specifier)
            if not any(specifier.filter([plan.stack.torch, *named])):
                raise InputError(
                    f"project.dependencies asks for {text}, and stack {plan.stack.name} builds "
                    f"against torch {plan.stack.torch}; widen the one, or choose another --stack"
                )
    return f"torch{specifier}"
