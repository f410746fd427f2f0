"""How much memory a workbook takes to read. Its reader holds a whole sheet, and cannot be stopped half way."""

import re
import zipfile
from collections.abc import Iterator

import numpy as np

from glmserve.core.arrays import Ints
from glmserve.core.limits import Limits

_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})([0-9]{1,9})"[^>]*(?<!/)>')
_SHARED_TEXT_END = re.compile(rb"</(?:\w+:)?si>")
_SHARED_TEXT_CELL = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>\s*([0-9]{1,9})""")
_SHORTEST_CELL = len('<c t="s"><v>0</v></c>')
_ROW_END = b"row>"
_PIECE = 2**22
# The reader holds every cell of the sheet's rectangle, filled or not.
_BYTES_PER_CELL = 40
# Each cell gets its own copy of a shared text: in the reader, in Python and in Arrow.
_COPIES_OF_A_TEXT = 3
# Bytes of memory for each byte of XML. The list of sheets is parsed into a tree, and the rest is streamed.
_FOR_A_TREE, _FOR_SHARED_TEXTS, _FOR_A_SHEET = 20, 3, 2
_SMALL_PARTS = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")


class WorkbookSize:
    """A running total, which refuses the workbook as soon as it passes a limit."""

    def __init__(self, archive: zipfile.ZipFile, limits: Limits) -> None:
        self._archive, self._limits, self._size = archive, limits, 0
        parts = archive.infolist()
        limits.check("max_decompressed_size", sum(part.file_size for part in parts), "The workbook unpacks to {}")
        shared = [part for part in parts if part.filename.lower().endswith("sharedstrings.xml")]
        self._add(sum(_FOR_A_TREE * part.file_size for part in parts if part.filename in _SMALL_PARTS))
        self._add(sum(part.file_size for part in parts if part.filename.lower().endswith("styles.xml")))
        self._add(sum(_FOR_SHARED_TEXTS * part.file_size for part in shared))
        self._shared, self._for_any_sheet = shared[:1], self._size

    def admit_sheet(self, part: str) -> None:
        """Only cells with a value count: the size that a sheet states may be absent, or take in mere formatting."""
        n_columns, n_rows, n_bytes = 0, 0, self._archive.getinfo(part).file_size
        self._size = self._for_any_sheet
        self._add(_FOR_A_SHEET * n_bytes)
        for piece in self._pieces(part, _ROW_END):
            places = _FILLED_CELL.findall(piece)
            for letters in {letters for letters, _ in places}:
                n_columns = max(n_columns, sum((c - 64) * 26**power for power, c in enumerate(reversed(letters))))
            n_rows = max([n_rows, *(int(row) for _, row in places[-1:])])
            size = _BYTES_PER_CELL * n_columns * n_rows
            self._limits.check("max_decompressed_size", size, "The cells up to the sheet's last one take {}")
        self._add(_BYTES_PER_CELL * n_columns * n_rows)
        lengths = self._shared_lengths()
        # Most sheets would fit even if every cell held the longest text, and are spared a second pass.
        most = _COPIES_OF_A_TEXT * int(lengths.max()) * (n_bytes // _SHORTEST_CELL)
        for piece in self._pieces(part, _ROW_END) if self._size + most > self._limits.memory_limit else ():
            used = np.fromiter(map(int, _SHARED_TEXT_CELL.findall(piece)), np.intp)
            self.admit_texts(int(lengths.take(used, mode="clip").sum()))

    def admit_texts(self, length: int) -> None:
        self._add(_COPIES_OF_A_TEXT * length)

    def _add(self, size: int) -> None:
        self._size += size
        self._limits.check(
            "memory_limit", self._size, "As xlsx, rather than CSV or Parquet, this data needs {} or more"
        )

    def _shared_lengths(self) -> Ints:
        """Each shared text's bytes, with its markup, and then a 0."""
        pieces = (piece for part in self._shared for piece in self._pieces(part.filename, b"si>"))
        ends, start = [np.zeros(1, np.intp)], 0
        for piece in pieces:
            ends.append(start + np.fromiter((found.end() for found in _SHARED_TEXT_END.finditer(piece)), np.intp))
            start += len(piece)
        return np.append(np.diff(np.concatenate(ends)), 0)

    def _pieces(self, part: str, ending: bytes) -> Iterator[bytes]:
        """Each stops after an `ending` if it holds one, so that no cell is cut in two."""
        rest = b""
        with self._archive.open(part) as stream:
            while more := stream.read(_PIECE):
                head, found, rest = (rest + more).rpartition(ending)
                if not found:
                    head, rest = rest, b""
                yield head + found
        yield rest
