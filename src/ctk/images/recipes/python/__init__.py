"""Resolves and installs a recipe's Python and its packages."""
