"""Runs a ctk command, and ends it as SIGKILL would at its Nth step: `python killed.py N WORD...`.

The steps are the moments before each file of ctk's state is written, and those before and after
each call to the cluster.
"""

import itertools
import os
import sys
from contextlib import contextmanager

from ctk import cli
from ctk.clusters.host import Host
from ctk.common import stored

KILLED = 137
AFTER_SBATCH = -1  # in place of N: the step after the call that queues the job


def run(fatal_step, words):
    numbers = itertools.count(1)
    stream, replacing = Host.stream, stored.replacing

    def step():
        if next(numbers) == fatal_step:
            os._exit(KILLED)

    @contextmanager
    def stream_in_steps(*arguments, **options):
        step()
        with stream(*arguments, **options) as output:
            yield output
        if fatal_step == AFTER_SBATCH and "queue" in arguments:
            os._exit(KILLED)
        step()

    def replacing_in_a_step(path):
        step()
        return replacing(path)

    Host.stream, stored.replacing = stream_in_steps, replacing_in_a_step
    sys.argv = ["ctk", *words]
    cli.main()


if __name__ == "__main__":
    run(int(sys.argv[1]), sys.argv[2:])
