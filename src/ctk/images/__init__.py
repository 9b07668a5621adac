"""Builds images and keeps them: recipes, imported sources, the store and GPU fit.

In this package and in common/, an import inside a function is there only to keep start-up quick:
`ctk run` with an image that is already built must not load what only a build needs.
"""
