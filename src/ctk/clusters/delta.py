"""How a cluster makes a new image from one that it has, and from the bytes that it is sent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctk.common import chunks
from ctk.common.draft import Draft


@dataclass(frozen=True)
class Delta:
    base: str  # the digest of an image on the cluster; empty if the whole image is sent
    pieces: Sequence[chunks.Piece]

    @classmethod
    def whole(cls, image: Draft) -> Delta:
        return cls("", [chunks.Piece(0, image.size, None)])

    @property
    def size(self) -> int:
        return sum(piece.length for piece in self.pieces if piece.is_missing)

    def content(self, image: Draft, *, skip: int) -> Iterator[bytes]:
        """Yield the bytes to send, without the first `skip` of them."""
        for piece in self.pieces:
            if piece.is_missing:
                skipped = min(skip, piece.length)
                skip -= skipped
                yield from image.read(piece.offset + skipped, piece.length - skipped)

    def instructions(self) -> str:
        """One `SOURCE OFFSET LENGTH` line for each piece, as receive_image.sh reads them."""
        lines, sent = [], 0
        for piece in self.pieces:
            if piece.is_missing:
                lines.append(f"upload {sent} {piece.length}")
                sent += piece.length
            elif piece.is_zeros:
                lines.append(f"zeros 0 {piece.length}")
            else:
                lines.append(f"base {piece.base_offset} {piece.length}")
        return "\n".join(lines)
