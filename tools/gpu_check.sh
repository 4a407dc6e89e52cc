#!/usr/bin/env bash
# On a machine with an NVIDIA GPU: tests the kernels on it, then measures the GPU tables.
# Usage: tools/gpu_check.sh [arguments of kanmix bench]
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU.")'
python -m pytest tests/ops
python -m kanmix bench stages model --device cuda --repeats 30 "$@"
