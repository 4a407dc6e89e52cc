#!/usr/bin/env bash
# On a machine with an NVIDIA GPU: runs the tests, which then use it, and measures the GPU tables.
# Usage: tools/gpu_check.sh [arguments of kanmix bench]
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU.")'
python -m pytest -n auto
python -m kanmix bench stages block model --repeats 20 "$@"
python -m kanmix bench stages block model --repeats 20 --graphs "$@"
python tools/train_overhead.py --batch 128 --steps 60
python tools/train_overhead.py --batch 128 --steps 60 --cuda-graphs
