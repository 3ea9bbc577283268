"""Counting distinct values across files without keeping them, by HyperLogLog.

A counter comes out the same however the values are split, and is within about 3%. It keeps a few
bits for each of 1,024 groups of values, from which no value can be read back.
"""

import zlib
from collections.abc import Iterable

import numpy as np
import xxhash

_REGISTERS = 1024
_RANK_BITS = 48


def counter_of(values: Iterable[str]) -> bytes:
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, values)), np.uint64)
    if not len(hashes):
        return b""
    # A value's rank is the number of zeros that lead its hash, plus one.
    ranks = _RANK_BITS + 1 - np.frexp((hashes >> 64 - _RANK_BITS).astype(np.float64))[1]
    registers = np.zeros(_REGISTERS, np.uint8)
    np.maximum.at(registers, (hashes % _REGISTERS).astype(np.intp), ranks.astype(np.uint8))
    return zlib.compress(registers.tobytes())


def merged(counters: Iterable[bytes]) -> bytes:
    distinct = set(filter(None, counters))
    if len(distinct) < 2:
        return max(distinct, default=b"")
    return zlib.compress(np.max([_registers(each) for each in distinct], axis=0).tobytes())


def estimate(counter: bytes) -> int:
    if not counter:
        return 0
    registers = _registers(counter)
    count = 0.7213 / (1 + 1.079 / _REGISTERS) * _REGISTERS**2 / np.sum(0.5**registers)
    if count <= 2.5 * _REGISTERS and (empty := np.count_nonzero(registers == 0)):
        count = _REGISTERS * np.log(_REGISTERS / empty)  # Better while some registers are empty.
    return round(float(count))


def _registers(counter: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(counter), np.uint8)
