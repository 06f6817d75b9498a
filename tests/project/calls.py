"""Run in a child that has the sample's wheel and no archwheel. Prints what each call gives.

The first argument lists the GPUs to pose as. With no real one, a call enters torch's dispatcher
at the key that a GPU's tensor would take.
"""

import json
import sys
import warnings

import torch

before = {name.partition(".")[0] for name in sys.modules}
import sample  # noqa: E402

added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
CUDA, X = torch.DispatchKeySet(torch.DispatchKey.CUDA), torch.ones(1)


def outcome(call, *arguments):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            return " ".join([str(call(*arguments)), *(str(each.message) for each in warned)])
        except Exception as error:
            return f"{type(error).__name__}: {error}"


found = {"imports": sorted(added), "cuda started": torch.cuda.is_initialized()}
for op in ("pick", "late", "spare"):
    found[f"{op} cpu"] = outcome(getattr(sample, op), X)
    for sm in sys.argv[1].split():
        torch.cuda.get_device_capability = lambda _, sm=sm: tuple(map(int, sm.split(".")))
        found[f"{op} {sm}"] = outcome(getattr(torch.ops.sample, op).default.redispatch, CUDA, X)
        found[f"{op} {sm} support"] = str(sample.support(op, "cuda"))
print(json.dumps(found))
