"""Loads the installed wheel under the installed torch. It needs no GPU."""

import torch

from archwheel import ops
from archwheel.formats.manifest import LIBRARY_PATH, installed_manifest, installed_path
from archwheel.project.table import kernel_table

manifest = installed_manifest()
assert manifest is not None, "only the tools are installed"
torch.ops.load_library(installed_path(LIBRARY_PATH))

compiled = {f"archwheel::{name}" for name, op in manifest.ops.items() if op.variants}
registered = {
    name
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    if name.startswith("archwheel::")
}
assert compiled <= registered, f"{compiled - registered} are not registered"
assert not {f"archwheel::{name}" for name in kernel_table()} & (registered - compiled)

x = torch.ones(1, 64, dtype=torch.bfloat16)
weight = torch.ones(64, 64, dtype=torch.bfloat16)
assert ops.fused_a_gemm(x, weight).eq(64).all()

if "archwheel::fused_a_gemm" in compiled:
    # CPU tensors sent to the CUDA entry: arguments go in, and an exception comes back, by the ABI.
    cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    try:
        torch.ops.archwheel.fused_a_gemm.default.redispatch(cuda, x, weight, x.clone(), "sm80")
    except (ValueError, RuntimeError) as error:
        assert "`x` must be on a CUDA device" in str(error), error
    else:
        raise AssertionError("the library accepted CPU tensors")

print(f"archwheel {manifest.version} loads under torch {torch.__version__}: {sorted(compiled)}")
