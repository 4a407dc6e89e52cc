"""Compiles the Triton kernels as a GPU would launch them, which needs no GPU, and prints a line for each.

With no arguments it does every preset's layer, for each card and precision. A case is card:precision:patch[:basis],
or card:precision:block for the rest of a block.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import zlib
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import kanmix
from kanmix.ops.formula import FORMULAS
from kanmix.ops.kan import example
from kanmix.ops.proof import Build
from kanmix.ops.tracing import trace
from kanmix.ops.triton import add_scaled, depthwise, group_norm, kan, kan_conv

#: The dtypes of the input and of the products. Under autocast, a norm hands on float32.
PRECISIONS = {
    "float32": (torch.float32, torch.float32),
    "tf32": (torch.float32, torch.float32),
    "bfloat16": (torch.bfloat16, torch.bfloat16),
    "float16": (torch.float16, torch.float16),
    "autocast-bfloat16": (torch.float32, torch.bfloat16),
    "autocast-float16": (torch.float32, torch.float16),
}
PRESET_CASES = [
    f"{card}:{precision}:{patch}"
    for card, precision, patch in itertools.product((75, 80, 86, 89, 90), PRECISIONS, (2, 4, 7, "block"))
    if card >= 80 or precision.removeprefix("autocast-") in ("float32", "float16")
]


def registers_and_stack(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()


def sum_order(code):
    """A digest of how the operands of every sum across rows are spread over the threads."""
    spreads = dict(re.findall(r"^(#\w+) = (.*)$", code, re.M))
    operands = re.findall(r"^ *}\) : \(tensor<\w+, (#\w+)>\)", code, re.M)
    return f"{zlib.crc32(str([spreads[name] for name in operands]).encode()):x}"


def run_block_kernels(dtype, product_dtype):
    x, vector = torch.zeros(2, 8, 8, 64, dtype=dtype).permute(0, 3, 1, 2), torch.zeros(64)
    branch, moments = group_norm.forward(x, vector, vector, 1e-5, product_dtype)
    group_norm.backward(x, vector, moments, branch)
    scale = vector.view(1, -1, 1, 1)
    add_scaled.backward(add_scaled.forward(x, branch, scale), branch, scale)
    taps, cross = torch.zeros(2, 7, 64), ((3, 1), (1, 3))
    depthwise.tap_gradient(x, depthwise.convolution(x, taps, cross, torch.float32), taps, cross)
    mixer = kanmix.build_mixer(dict(type="KANConv", kernel_size=5), 64, 8)
    key, table = trace(mixer.basis, 64, x.device)
    layer = FORMULAS[key], branch, table, mixer.weight
    kan_conv.backward(*layer, kan_conv.forward(*layer, vector, product_dtype))


def compile_case(case):
    card, precision, patch, basis = [*case.split(":"), "RBF"][:4]
    target = GPUTarget("cuda", int(card), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target, get_current_device=lambda: card, get_current_stream=lambda _: 0
        )
    )
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"

    def compile_each_setting(tuner, *arguments, grid, warmup, **constants):
        for config in tuner.configs:
            kernel = tuner.fn.warmup(*arguments, grid=grid, **constants, **config.all_kwargs())
            setting = f"{config.kwargs['ROWS']},{config.num_warps},{config.num_stages}"
            usage = (
                *registers_and_stack(kernel.asm["cubin"]),
                kernel.metadata.shared,
                sum_order(kernel.asm["ttgir"]),
            )
            print(case, kernel.name, setting, *usage, flush=True)

    kan._capability = lambda _: divmod(int(card), 10)
    triton.runtime.Autotuner.run = compile_each_setting
    if patch == "block":
        return run_block_kernels(*PRECISIONS[precision])
    patch = int(patch)
    width, cpu = patch**2 or 130, torch.device("cpu")
    key, table = trace(kanmix.KANLinear(width, width, basis).basis, width, cpu)
    dtype, product_dtype = PRECISIONS[precision]
    layer = example(key, Build("triton", cpu, dtype, product_dtype, True), width, patch)
    x = layer.make_input(torch.zeros(layer.rows, width, dtype=dtype))
    out = layer.kernel(x, table, torch.zeros(layer.weight_shape, requires_grad=True), torch.zeros(width))
    out.backward(torch.zeros_like(out))


if __name__ == "__main__":
    print("case kernel rows,warps,stages registers spilled_bytes shared_bytes sum_order")
    for case in sys.argv[1:] or PRESET_CASES:
        compile_case(case)
