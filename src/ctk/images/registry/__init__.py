"""Talks to container registries."""
