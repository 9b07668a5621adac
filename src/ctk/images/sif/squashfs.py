"""Joins separately compressed squashfs files into one flat filesystem, without recompressing.

A squashfs is its files' compressed blocks, followed by tables that say where each file's blocks
lie. So the join is every input's blocks, untouched, followed by new tables for the merged tree.
mksquashfs can append too, but only whole top-level folders, and only to one existing file.

Each size in the superblock is rounded up, and the parts are padded to match. So the superblock
usually stays the same when a small input is added, and the image's hash can be resumed.

The inputs come from mksquashfs with INPUT_OPTIONS, no fragments and one compression.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ctk.common.files import FIXED_TIME
from ctk.images.sif.splicing import ALIGNMENT, Extent, Piece, Zeros

INPUT_OPTIONS = ("-noI", "-noId", "-no-hardlinks", "-b", "128K")
WHITEOUT = ".wh."  # as in OCI layers, a file named .wh.NAME deletes NAME of the inputs before it

_TABLE_BLOCK = 8192
_DATA_BITS, _TABLE_BITS = 7, 4  # kept when rounding, which adds at most 1/64 and 1/8
_UNCOMPRESSED = 0x8000
_NO_TABLE, _NO_INDEX = 2**64 - 1, 2**32 - 1
_DIRECTORY, _FILE, _SYMLINK = 1, 2, 3
_EXTENDED = 7  # added to a type

_SUPERBLOCK = struct.Struct("<4s4I6H8Q")
_INODE = struct.Struct("<4H2I")  # type, mode, uid, gid, mtime, number
_BASIC_DIRECTORY = struct.Struct("<IIHHI")  # block, links, size, offset, parent
_FULL_DIRECTORY = struct.Struct("<4I2HI")  # links, size, block, parent, indexes, offset, xattr
_BASIC_FILE = struct.Struct("<4I")  # start, fragment, fragment offset, size
_FULL_FILE = struct.Struct("<3Q4I")  # start, size, sparse, links, fragment, fragment offset, xattr
_LINK = struct.Struct("<II")  # links, target size
_RUN = struct.Struct("<III")  # entries - 1, their inodes' block, first inode number
_ENTRY = struct.Struct("<HhHH")  # offset, inode number - first, type, name size - 1


class _Superblock(NamedTuple):
    magic: bytes
    inodes: int
    mtime: int
    block_size: int
    fragments: int
    compressor: int
    block_log: int
    flags: int
    ids: int
    major: int
    minor: int
    root: int
    bytes_used: int
    id_table: int
    xattr_table: int
    inode_table: int
    directory_table: int
    fragment_table: int
    export_table: int


@dataclass(slots=True, eq=False)
class _Node:
    kind: int
    mode: int
    mtime: int
    source: int  # which input brought it
    body: bytes = b""  # a file's or a link's inode, after the common header
    children: dict[bytes, _Node] = field(default_factory=dict)
    is_shared: bool = False  # a directory to which several inputs contribute
    number: int = 0
    parent: int = 0
    position: int = 0  # in the inode table


def is_whole(path: Path) -> bool:
    try:
        superblock = _superblock(path)
    except struct.error:
        return False
    return superblock.magic == b"hsqs" and superblock.bytes_used <= path.stat().st_size


def join(inputs: Sequence[Path]) -> list[Piece]:
    """Return the pieces of the joined filesystem, in order. Later inputs win over earlier ones."""
    # Only for its superblock and the compressor's options, which follow that.
    with inputs[0].open("rb") as file:
        head = file.read(ALIGNMENT)
    extents, position = [], ALIGNMENT
    root = _Node(_DIRECTORY, 0o755, FIXED_TIME, source=0)
    for index, path in enumerate(inputs):
        superblock = _superblock(path)
        _merge(root, _Reader(path, superblock, index, shift=position).node(superblock.root))
        extents.append(Extent(path, _round_up(superblock.inode_table)))
        position += extents[-1].length
    start = _round_up(_round_coarsely(position, _DATA_BITS))
    tables, superblock = _write_tables(root, _superblock(inputs[0]), start=start)
    head = _SUPERBLOCK.pack(*superblock) + head[_SUPERBLOCK.size :]
    return [head, *extents, Zeros(start - position), tables.ljust(_round_up(len(tables)), b"\0")]


class _Reader:
    def __init__(self, path: Path, superblock: _Superblock, source: int, *, shift: int) -> None:
        self._source, self._shift, self._block_size = source, shift, superblock.block_size
        with path.open("rb") as file:
            file.seek(superblock.inode_table)
            self._inodes = _unframe(file.read(superblock.directory_table - file.tell()))
            self._listings = _unframe(file.read(superblock.fragment_table - file.tell()))

    def node(self, reference: int) -> _Node:
        at = _position(reference >> 16, reference & 0xFFFF)
        kind, mode, _, _, mtime, _ = _INODE.unpack_from(self._inodes, at)
        at += _INODE.size
        is_extended = kind > _EXTENDED
        node = _Node(kind - is_extended * _EXTENDED, _public(mode), mtime, self._source)
        if node.kind == _FILE:
            node.body = self._file(at, is_extended)
        elif node.kind == _SYMLINK:
            _, size = _LINK.unpack_from(self._inodes, at)
            node.body, node.mode = self._inodes[at : at + _LINK.size + size], 0o777
        elif node.kind == _DIRECTORY:
            node.children = dict(self._children(at, is_extended))
        return node

    def _file(self, at: int, is_extended: bool) -> bytes:
        if is_extended:
            start, size, sparse, *_ = _FULL_FILE.unpack_from(self._inodes, at)
        else:
            (start, _, _, size), sparse = _BASIC_FILE.unpack_from(self._inodes, at), 0
        at += _FULL_FILE.size if is_extended else _BASIC_FILE.size
        block_sizes = self._inodes[at : at + 4 * -(-size // self._block_size)]
        moved = _FULL_FILE.pack(start + self._shift, size, sparse, 1, _NO_INDEX, 0, _NO_INDEX)
        return moved + block_sizes

    def _children(self, at: int, is_extended: bool) -> Iterator[tuple[bytes, _Node]]:
        if is_extended:
            _, size, block, _, _, offset, _ = _FULL_DIRECTORY.unpack_from(self._inodes, at)
        else:
            block, _, size, offset, _ = _BASIC_DIRECTORY.unpack_from(self._inodes, at)
        at = _position(block, offset)
        end = at + size - 3  # the size counts "." and "..", which are not stored
        while at < end:
            last, inode_block, _ = _RUN.unpack_from(self._listings, at)
            at += _RUN.size
            for _ in range(last + 1):
                offset, _, kind, name_size = _ENTRY.unpack_from(self._listings, at)
                name = self._listings[at + _ENTRY.size : at + _ENTRY.size + name_size + 1]
                at += _ENTRY.size + len(name)
                if kind in (_DIRECTORY, _FILE, _SYMLINK):
                    yield name, self.node(inode_block << 16 | offset)


def _merge(lower: _Node, upper: _Node) -> None:
    lower.is_shared = True
    for name, node in upper.children.items():
        old = lower.children.get(name)
        if name.startswith(WHITEOUT.encode()):
            lower.children.pop(name[len(WHITEOUT) :], None)
        elif old and old.kind == node.kind == _DIRECTORY:
            _merge(old, node)
        else:
            lower.children[name] = node


def _write_tables(root: _Node, like: _Superblock, *, start: int) -> tuple[bytes, _Superblock]:
    nodes = _lay_out(root)
    inodes, listings = bytearray(), bytearray()
    for node in nodes:
        kind = node.kind if node.kind == _SYMLINK else node.kind + _EXTENDED
        inodes += bytes(node.position - len(inodes))
        inodes += _INODE.pack(kind, node.mode, 0, 0, node.mtime, node.number)
        if node.kind != _DIRECTORY:
            inodes += node.body
            continue
        block, offset = _address(len(listings))
        listing = _listing(node)
        listings += listing
        links = 2 + sum(child.kind == _DIRECTORY for child in node.children.values())
        size = len(listing) + 3
        inodes += _FULL_DIRECTORY.pack(links, size, block, node.parent, 0, offset, _NO_INDEX)
    listings += bytes(_table_size(len(listings)) - len(listings))
    inode_table, directory_table, only_root = _frame(inodes), _frame(listings), _frame(bytes(4))
    ids_at = start + len(inode_table) + len(directory_table)
    tables = inode_table + directory_table + only_root + struct.pack("<Q", ids_at)
    block, offset = _address(root.position)
    return tables, like._replace(
        inodes=root.parent - 1,
        ids=1,
        root=block << 16 | offset,
        bytes_used=start + len(tables),
        inode_table=start,
        directory_table=start + len(inode_table),
        fragment_table=ids_at,
        id_table=ids_at + len(only_root),
        xattr_table=_NO_TABLE,
        export_table=_NO_TABLE,
    )


def _lay_out(root: _Node) -> list[_Node]:
    """Number and place the inodes so that a change to a late input moves no earlier one's."""
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children[name] for name in sorted(node.children))
    nodes.sort(key=lambda node: node.source)
    root.parent = _round_coarsely(len(nodes), _TABLE_BITS) + 1  # one more than the count of inodes
    for number, node in enumerate(nodes, start=1):
        node.number = number
        for child in node.children.values():
            child.parent = number
    nodes.sort(key=lambda node: (node.is_shared, node is root))
    position = 0
    for node in nodes:
        node.position = position
        is_directory = node.kind == _DIRECTORY
        position += _INODE.size + (_FULL_DIRECTORY.size if is_directory else len(node.body))
    # The superblock says where the root is, so that goes to the end of the padded table.
    root.position += _table_size(position) - position
    return nodes


def _listing(directory: _Node) -> bytes:
    """Pack sorted entries, in runs of at most 256 with inodes of one block and near numbers."""
    runs: list[tuple[int, int, list[bytes]]] = []
    for name, node in sorted(directory.children.items()):
        block, offset = _address(node.position)
        fits = runs and runs[-1][0] == block and abs(node.number - runs[-1][1]) < 2**15
        if not fits or len(runs[-1][2]) == 256:
            runs.append((block, node.number, []))
        _, first, entries = runs[-1]
        entries.append(_ENTRY.pack(offset, node.number - first, node.kind, len(name) - 1) + name)
    return b"".join(
        _RUN.pack(len(entries) - 1, block, first) + b"".join(entries)
        for block, first, entries in runs
    )


def _public(mode: int) -> int:
    """Make a mode readable by every user and never setuid, whatever the builder's umask was."""
    if mode & 0o1000:
        return 0o1777
    return 0o755 if mode & 0o100 else 0o644


def _frame(table: bytes | bytearray) -> bytes:
    blocks = (table[at : at + _TABLE_BLOCK] for at in range(0, len(table), _TABLE_BLOCK))
    return b"".join(struct.pack("<H", len(block) | _UNCOMPRESSED) + block for block in blocks)


def _unframe(framed: bytes) -> bytes:
    starts = range(2, len(framed), _TABLE_BLOCK + 2)
    return b"".join(framed[at : at + _TABLE_BLOCK] for at in starts)


def _address(position: int) -> tuple[int, int]:
    block, offset = divmod(position, _TABLE_BLOCK)
    return block * (_TABLE_BLOCK + 2), offset


def _position(block: int, offset: int) -> int:
    return block // (_TABLE_BLOCK + 2) * _TABLE_BLOCK + offset


def _round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _table_size(size: int) -> int:
    return _round_up(_round_coarsely(size, _TABLE_BITS))


def _round_coarsely(number: int, bits: int) -> int:
    """Round up to a number of which only the first `bits` binary digits may be 1."""
    step = 1 << max(number.bit_length() - bits, 0)
    return -(-number // step) * step


def _superblock(path: Path) -> _Superblock:
    with path.open("rb") as file:
        return _Superblock(*_SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size)))
