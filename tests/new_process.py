"""Runs Python in a process that has never imported kanmix or OpenMMLab, in a third of the usual time.

It is forked from a server that has imported PyTorch and timm and nothing else. A test of start-up itself, such as
of what an import prints, needs `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_CONTEXT = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")
if _CAN_FORK:
    _CONTEXT.set_forkserver_preload(["timm", "torch._dynamo"])
_FIRST_PATH = list(sys.path)  # before any test adds its folders


def python(*arguments, cwd=".", **environment):
    """`python ARGUMENTS`, which are a script, `-m MODULE` or `-c CODE`, and then its own."""
    (done,) = _run_together(arguments, cwd, [environment])
    return done


def two_ranks(*arguments, cwd="."):
    """The same in two processes on the CPU, as torchrun starts them. Gives all that they print."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free.getsockname()[1], CUDA_VISIBLE_DEVICES="")
    ranks = [dict(job, WORLD_SIZE=2, LOCAL_WORLD_SIZE=2, RANK=rank, LOCAL_RANK=rank) for rank in range(2)]
    first, second = _run_together(arguments, cwd, ranks)
    assert first.returncode == second.returncode == 0, first.stderr[-3000:] + second.stderr[-3000:]
    return first.stdout + second.stdout


def _run_together(arguments, cwd, environments):
    arguments = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        processes = {}
        for index, environment in enumerate(environments):
            streams = Path(folder, f"{index}.out"), Path(folder, f"{index}.err")
            variables = {**os.environ, **{name: str(value) for name, value in environment.items()}}
            setup = arguments, os.path.abspath(cwd), variables, _FIRST_PATH, streams
            processes[streams] = _CONTEXT.Process(target=_be_python, args=setup)
            processes[streams].start()
        for process in processes.values():
            process.join(600)
            process.kill()  # if it hangs, as a rank does whose partner has failed
        return [
            subprocess.CompletedProcess(arguments, process.exitcode, *(s.read_text("utf-8") for s in streams))
            for streams, process in processes.items()
        ]


def _be_python(arguments, cwd, variables, path, streams):
    gc.freeze()
    gc.set_threshold(100_000)
    multiprocessing.set_start_method(None, force=True)  # mmengine warns if it finds one chosen
    for descriptor, file in enumerate(streams, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    first = cwd if arguments[0] in ("-c", "-m") else os.path.dirname(os.path.abspath(arguments[0]))
    sys.path[:] = [first, *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep)), *path]
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {"__name__": "__main__"})
    elif arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
