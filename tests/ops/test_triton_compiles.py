import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_kernels_compile_for_sm_80_and_sm_90():
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_triton.py")
    run = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = [line.split() for line in run.stdout.splitlines()]
    assert len(rows) == 21 and {row[0] for row in rows} == {"sm_80", "sm_90"}
    for *_, code_bytes, shared_bytes in rows:
        assert int(code_bytes) > 0
        assert int(shared_bytes) <= 99 * 1024  # what a block may have on the smallest Ampere cards
