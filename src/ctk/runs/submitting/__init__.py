"""Queues a run exactly once, after the runs that it waits for or starts from."""
