"""Reads and writes SIF files and the squashfs filesystems in them."""
