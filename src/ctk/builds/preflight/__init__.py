"""Checks before the queue that a job's command can start in its image. Begin at check.py.

It refuses only a job that is certain to fail, and it runs none of the user's code.
"""
