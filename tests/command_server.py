"""Runs `python -m normcheck` once for each line of its input, and prints the exit status.

Each run is a fork, which spares it the imports: most of a short command's time. A test that sets
variables of its own starts an interpreter, so cold starts are tested too.
"""

import gc
import json
import os
import runpy
import signal
import sys
from importlib import import_module

from normcheck._ops import all_ops

SECONDS = 600
LOADED = "_cli.app _cli.diff _jobs.generate _jobs.verify _reports.verify _spec.loader"


def become(command):
    os.chdir(command["folder"])
    os.environ.clear()
    os.environ.update(command["env"])
    for number, name in enumerate(command["streams"]):
        opened = os.open(name, os.O_WRONLY if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    sys.path[0], sys.argv[1:] = command["folder"], command["arguments"]
    signal.alarm(SECONDS)
    runpy.run_module("normcheck", run_name="__main__", alter_sys=True)


for module in ["numpy.random", *(f"normcheck.{name}" for name in LOADED.split())]:
    import_module(module)
all_ops()
gc.freeze()
for line in sys.stdin:
    child = os.fork()
    if not child:
        become(json.loads(line))
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
