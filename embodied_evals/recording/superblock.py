"""The checksum of an HDF5 file's first block.

HDF5 before 2.0 clears the "open for writing" flag in the image of an open file, and leaves the checksum as it was.
No reader then opens the file. h5py may be built against such a library, whatever its own version.
"""

from __future__ import annotations

import struct

_CHECKSUM_AT = 44
"""Bytes from the start, in a superblock of version 3 with addresses of 8 bytes."""
_WORD = 2**32


def with_checksum(image: bytes) -> bytes:
    """The file, with the checksum that fits its superblock."""
    superblock = image[:_CHECKSUM_AT]
    checksum = struct.pack("<I", _lookup3(superblock))
    if image.startswith(checksum, _CHECKSUM_AT):
        return image
    return superblock + checksum + image[_CHECKSUM_AT + len(checksum) :]


def _lookup3(data: bytes) -> int:
    """Bob Jenkins' hash, which the HDF5 file format prescribes. It takes three words at a time."""
    state = [0xDEADBEEF + len(data)] * 3
    *blocks, last_block = struct.iter_unpack("<3I", data + bytes(-len(data) % 12))
    for block in blocks:
        a, b, c = _added(state, block)
        for bits in (4, 6, 8, 16, 19, 4):
            a = (a - c) % _WORD ^ _rotated(c, bits)
            c = (c + b) % _WORD
            a, b, c = b, c, a
        state = [a, b, c]
    a, b, c = _added(state, last_block)
    for bits in (14, 11, 25, 16, 4, 14, 24):
        c = ((c ^ b) - _rotated(b, bits)) % _WORD
        a, b, c = b, c, a
    return b


def _added(state: list[int], block: tuple[int, ...]) -> list[int]:
    return [(old + new) % _WORD for old, new in zip(state, block, strict=True)]


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) % _WORD
