"""Constants for all code that copies or packs files."""

# How much is read at once, so that a file of any size takes little memory.
BLOCK_BYTES = 1 << 20

# The time of the files in images and code snapshots: 2020-01-01. The same files then pack to the
# same bytes, and a file with another time was written by a job. It is not 1970, which zip files
# cannot hold and some tools take for "no time".
FIXED_TIME = 1577836800
