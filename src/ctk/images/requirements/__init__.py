"""Reads the packages that a project asks for from its files and its imports."""
