"""Waits for a run, and shows its logs and its figures meanwhile."""
