"""Estimates pi with MPI: each rank adds up a part of an integral.

ctk run --nodes 2 --procs 4 pi.py
"""

import socket

import numpy as np
from mpi4py import MPI

STEPS = 1_000_000

world = MPI.COMM_WORLD
x = (np.arange(world.rank, STEPS, world.size) + 0.5) / STEPS
pi = world.allreduce(np.sum(4 / (1 + x**2)) / STEPS)
print(f"rank {world.rank} of {world.size} on {socket.gethostname()}: pi is {pi:.6f}")
