"""Runs a range of torch and torchvision ops forward and backward, for compare_torch.py."""

import sys
from pathlib import Path

import torch
import torchvision
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchvision import ops

DEVICE, OUTPUT = sys.argv[1:]
HALF = torch.bfloat16
MATRIX, IMAGE, HEADS = (96, 96), (2, 18, 32, 32), (2, 4, 128, 64)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def indices(limit, *shape):
    return torch.randint(limit, shape).to(DEVICE)


def boxes(count):
    corners = torch.rand(count, 2, 2).cumsum(1).flatten(1) * 15
    return corners.to(DEVICE)


def attention(backend):
    def run(*qkv):
        with sdpa_kernel([backend] if DEVICE != "cpu" else [SDPBackend.MATH]):
            return functional.scaled_dot_product_attention(*qkv, is_causal=True)

    return run


def positive(x):
    return x @ x.mT + torch.eye(len(x), device=DEVICE) * len(x)


def resnet(x):
    return torchvision.models.resnet18(num_classes=10).to(DEVICE)(x)


def lstm(x):
    with torch.backends.cudnn.flags(enabled=False):
        return torch.nn.LSTM(96, 32).to(DEVICE)(x)[0]


def optimizer_step(x):
    weight = torch.nn.Parameter(x.detach().clone())
    weight.grad = x.detach().sin()
    torch.optim.AdamW([weight], fused=True).step()
    return weight.detach()


# Each is a function and the shapes of its inputs. These give the same bits on every run.
EXACT = {
    "pointwise": (lambda x, y: (x * y).tanh() + x.exp() / (1 + y.abs()).sqrt(), MATRIX, MATRIX),
    "activations": (lambda x: functional.gelu(x) + functional.silu(x).erf(), MATRIX),
    "half": (lambda x: (x.half().sigmoid() * x.to(HALF).half()).float(), MATRIX),
    "float8": (lambda x: x.detach().to(torch.float8_e4m3fn).float(), MATRIX),
    "reductions": (lambda x: x.sum(0) + x.amax(1) + x.std(0) + x.logsumexp(1), MATRIX),
    "softmax": (lambda x: x.softmax(-1) + x.log_softmax(0), MATRIX),
    "cumsum": (lambda x: x.cumsum(1), MATRIX),
    "sort": (lambda x: x.sort(stable=True).values, MATRIX),
    "topk": (lambda x: x.topk(7).values, MATRIX),
    "unique": (lambda x: (x.detach() * 9).long().unique(), MATRIX),
    "mask": (lambda x: x[x > 0], MATRIX),
    "cat": (lambda x, y: torch.cat([x.flip(0), y.roll(3, 1).triu()]), MATRIX, MATRIX),
    "matmul": (torch.matmul, MATRIX, MATRIX),
    "random": (lambda x: functional.dropout(x) + torch.randn_like(x), MATRIX),
    "multinomial": (lambda x: x.detach().softmax(-1).multinomial(3), MATRIX),
    "layer_norm": (lambda x, w: functional.layer_norm(x, [96], w), MATRIX, (96,)),
    "rms_norm": (lambda x, w: functional.rms_norm(x, [96], w), MATRIX, (96,)),
    "group_norm": (lambda x: functional.group_norm(x, 3), IMAGE),
    "cross_entropy": (lambda x: functional.cross_entropy(x, indices(96, 96)), MATRIX),
    "embedding": (lambda x: functional.embedding(indices(96, 200), x), MATRIX),
    "max_pool": (lambda x: functional.max_pool2d(x, 2), IMAGE),
    "convolution": (functional.conv2d, IMAGE, (8, 18, 3, 3)),
    "depthwise": (lambda x, w: functional.conv2d(x, w, groups=18), IMAGE, (18, 1, 3, 3)),
    "fft": (lambda x: torch.view_as_real(torch.fft.rfft(x)), MATRIX),
    "cholesky": (lambda x: torch.linalg.cholesky(positive(x)), MATRIX),
    "lstm": (lstm, (8, 4, 96)),
    "fused_adamw": (optimizer_step, MATRIX),
    "flash": (
        lambda *x: attention(SDPBackend.FLASH_ATTENTION)(*(y.to(HALF) for y in x)),
        *[HEADS] * 3,
    ),
    "nms": (lambda scores: ops.nms(boxes(200), scores.detach(), 0.4), (200,)),
}
# Their backward passes add with atomics, in any order.
ATOMIC = {
    "efficient": (attention(SDPBackend.EFFICIENT_ATTENTION), HEADS, HEADS, HEADS),
    "gather": (lambda x: x.gather(1, indices(96, 96, 40)), MATRIX),
    "index_add": (lambda x, y: x.index_add(0, indices(96, 96), y), MATRIX, MATRIX),
    "interpolate": (lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"), IMAGE),
    "grid_sample": (
        lambda x, g: functional.grid_sample(x, g, align_corners=False),
        IMAGE,
        (2, 9, 9, 2),
    ),
    "roi_align": (lambda x: ops.roi_align(x, [boxes(5), boxes(5)], 3), IMAGE),
    "roi_pool": (lambda x: ops.roi_pool(x, [boxes(5), boxes(5)], 3), IMAGE),
    "ps_roi_align": (lambda x: ops.ps_roi_align(x, [boxes(5), boxes(5)], 3), IMAGE),
    "ps_roi_pool": (lambda x: ops.ps_roi_pool(x, [boxes(5), boxes(5)], 3), IMAGE),
    "deform_conv": (ops.deform_conv2d, IMAGE, (2, 18, 30, 30), (4, 18, 3, 3)),
    "resnet18": (resnet, (2, 3, 64, 64)),
}


def run(function, *shapes):
    torch.manual_seed(0)
    inputs = [random(*shape).requires_grad_() for shape in shapes]
    result = function(*inputs)
    gradients = []
    if result.requires_grad:
        gradients = torch.autograd.grad(result, inputs, random(*result.shape, dtype=result.dtype))
    return [tensor.detach().cpu() for tensor in (result, *gradients)]


torch.backends.cudnn.deterministic = True
results = {name: (name in EXACT, run(*case)) for name, case in (EXACT | ATOMIC).items()}
torch.save({"results": results, "mapped": Path("/proc/self/maps").read_text()}, OUTPUT)
