"""Runs `python -m normcheck` once for each line of its input, and prints the exit status.

Each run is a fork, which spares it the imports of the dependencies: most of a short command's time.
"""

import json
import os
import runpy
import signal
import sys

import h5py  # noqa: F401
import numpy.random  # noqa: F401
import rich.table  # noqa: F401
import typer  # noqa: F401
import yaml  # noqa: F401

SECONDS = 600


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


for line in sys.stdin:
    child = os.fork()
    if not child:
        become(json.loads(line))
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
