"""Compiles the Triton kernels for two GPUs, which needs neither. Prints a line for each."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kanmix.ops import triton_kan, triton_kernels

TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16"}
# ViK's layer for both GPUs, then the other profiles, dtypes and shapes once each.
CASES = [
    (80, "gaussian", torch.bfloat16, 49, 7),
    (90, "gaussian", torch.bfloat16, 49, 7),
    (80, "bspline3", torch.float16, 130, 0),
    (90, "bspline2", torch.bfloat16, 4, 2),
    (80, "mexican_hat", torch.float32, 16, 4),
    (90, "morlet", torch.float32, 16, 4),
    (90, "dog", torch.float16, 9, 3),
]


def argument_type(name, dtype):
    if name.endswith("_strides") or name == "shape":
        return ("i32",) * (3 if name == "shape" else 4)
    return {"tile_count": "i32", "weight": TYPES[dtype], "grad_data": TYPES[dtype]}.get(name, "*fp32")


if __name__ == "__main__":
    for capability, profile, dtype, features, patch_size in CASES:
        fixed = triton_kan.constants(torch.empty(features, 9, features, dtype=dtype), profile, patch_size)
        for name, warps in [("forward", 4), ("input_gradient", 4), ("parameter_gradient", 8)]:
            kernel = getattr(triton_kernels, f"{name}_kernel")
            signature = {
                arg: "constexpr" if arg in fixed else argument_type(arg, dtype) for arg in kernel.arg_names
            }
            target = GPUTarget("cuda", capability, 32)
            compiled = triton.compile(
                ASTSource(kernel, signature, fixed), target=target, options={"num_warps": warps}
            )
            print(f"sm_{capability}", profile, name, len(compiled.asm["cubin"]), compiled.metadata.shared)
