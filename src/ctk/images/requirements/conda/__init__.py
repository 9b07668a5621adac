"""Reads the files of conda and pixi, and fits them to conda-forge."""
