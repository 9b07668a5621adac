"""The CRC that POSIX `cksum` prints for a file, worked out from those of the file's parts.

A CRC is the remainder of the bytes, read as a polynomial, after division by a fixed polynomial.
So the remainder of two parts is that of the first, shifted past the second, plus the second's.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

_POLYNOMIAL = 0x1_04C1_1DB7
_ALL_BITS = 0xFFFF_FFFF
_PERIOD_BITS = 2**32 - 1  # a shift by this many bits changes nothing


class Part(NamedTuple):
    remainder: int  # 0 for any number of zeros
    length: int


def part(cksum: int, length: int) -> Part:
    """Describe the bytes for which `cksum` printed these two numbers."""
    ending = _ending(length)
    return Part(_shift(cksum ^ _ALL_BITS ^ ending.remainder, -ending.length), length)


def of_parts(parts: Iterable[Part]) -> int:
    """Return what `cksum` prints for these parts, one after another."""
    whole = Part(0, 0)
    for each in parts:
        whole = _append(whole, each)
    return _append(whole, _ending(whole.length)).remainder ^ _ALL_BITS


def _append(first: Part, second: Part) -> Part:
    remainder = _shift(first.remainder, second.length) ^ second.remainder
    return Part(remainder, first.length + second.length)


def _ending(length: int) -> Part:
    """`cksum` adds the length to the bytes, in as few bytes as hold it, lowest first."""
    ending = length.to_bytes((length.bit_length() + 7) // 8, "little")
    return Part(_shift(_multiply(1, int.from_bytes(ending, "big")), 4), len(ending))


def _shift(remainder: int, byte_count: int) -> int:
    """Return the remainder after that many zeros are added, or removed if the count is negative."""
    bits, factor = 8 * byte_count % _PERIOD_BITS, 0b10
    while bits:
        if bits & 1:
            remainder = _multiply(remainder, factor)
        bits, factor = bits >> 1, _multiply(factor, factor)
    return remainder


def _multiply(remainder: int, factor: int) -> int:
    product = 0
    while factor:
        if factor & 1:
            product ^= remainder
        remainder, factor = remainder << 1, factor >> 1
        if remainder > _ALL_BITS:
            remainder ^= _POLYNOMIAL
    return product
