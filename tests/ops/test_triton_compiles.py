import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from packaging.version import Version

#: Each precision, preset's patch and generation of card at least once.
#: `compile_triton.py` by itself does all their combinations: run that after changing a kernel.
CASES = ["75:float32:7", "80:bfloat16:2", "86:tf32:7", "89:float16:4", "90:autocast-bfloat16:7"]
BLOCK_CASES = ["75:autocast-float16:block", "90:autocast-bfloat16:block"]


@pytest.mark.slow
def test_no_preset_spills_and_no_setting_changes_how_a_parameters_sum_is_laid_out():
    # The tiles are sized for this compiler. Triton 3.6 spills 88 bytes in one candidate, for TF32 on sm_86.
    sized_for_it = Version(pytest.importorskip("triton").__version__) >= Version("3.7")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_triton.py")
    run = subprocess.run(
        [sys.executable, script, *CASES, *BLOCK_CASES], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    sums = defaultdict(set)
    for line in run.stdout.splitlines()[1:]:
        case, kernel, _, _, spilled_bytes, shared_bytes, sum_order = line.split()
        assert int(spilled_bytes) == 0 or not sized_for_it, line
        assert int(shared_bytes) <= (64 if case.startswith("75") else 99) * 1024, (
            line
        )  # on the smallest cards
        if kernel in ("small_backward", "large_parameter_gradient"):
            sums[case].add(sum_order)
    assert {case: len(orders) for case, orders in sums.items()} == dict.fromkeys(CASES, 1)
