"""Sets of byte ranges. Each function takes them in order and apart, and gives them so."""

import heapq
import itertools
from array import array
from collections.abc import Iterable, Iterator

type Range = tuple[int, int]  # its start and its end


class Ranges:
    """Kept in 16 bytes each, since a large volume's changes may be millions."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        """They may touch or overlap, as long as their starts are in order."""
        self.ends = ends = array("Q")
        for start, end in ranges:
            if ends and start <= ends[-1]:
                ends[-1] = max(ends[-1], end)
            elif start < end:
                ends.extend((start, end))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ranges":
        ranges = cls()
        ranges.ends.frombytes(data)
        return ranges

    def __bytes__(self) -> bytes:
        return self.ends.tobytes()

    def __iter__(self) -> Iterator[Range]:
        ends = iter(self.ends)
        return zip(ends, ends, strict=True)

    @property
    def total(self) -> int:
        return sum(end - start for start, end in self)

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges(heapq.merge(self, other))

    def __sub__(self, other: "Ranges") -> "Ranges":
        def left() -> Iterator[Range]:
            cuts = itertools.chain(other, [(1 << 64, 1 << 64)])
            cut_start, cut_end = next(cuts)
            for start, end in self:
                while cut_start < end:
                    if start < cut_start:
                        yield start, cut_start
                    start = max(start, cut_end)
                    if cut_end >= end:
                        break
                    cut_start, cut_end = next(cuts)
                if start < end:
                    yield start, end

        return Ranges(left())

    def rounded_out(self, unit: int) -> "Ranges":
        return Ranges((start - start % unit, end + -end % unit) for start, end in self)

    def rounded_in(self, unit: int) -> "Ranges":
        return Ranges((start + -start % unit, end - end % unit) for start, end in self)

    def pieces(self, unit: int) -> Iterator[Range]:
        """Cut at each multiple of the unit."""
        for start, end in self:
            while start < end:
                cut = min(start - start % unit + unit, end)
                yield start, cut
                start = cut
