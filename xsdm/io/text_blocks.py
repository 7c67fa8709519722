"""A text file as blocks of whole lines in UTF-8, so that it is never in memory all at once."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, TypeAlias

from charset_normalizer import from_bytes

Opener: TypeAlias = Callable[[], IO[bytes]]
"""Opens a file at its start, as often as needed."""

BLOCK_BYTES = 4 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@dataclass(frozen=True)
class Text:
    open: Opener
    encoding: str

    @classmethod
    def of(cls, opener: Opener) -> "Text":
        """For a file that does not state its encoding."""
        matches = from_bytes(_first_beyond_ascii(opener), cp_isolation=_ENCODINGS, threshold=9)
        if not matches:
            raise ValueError(
                "It is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV."
            )
        # Strictest first: the library's ranking takes UTF-8 with a few symbols for Windows-1252.
        return cls(opener, min((match.encoding for match in matches), key=_ENCODINGS.index))

    def blocks(self, skip_lines: int = 0) -> Iterator[bytes]:
        """Every line ends in a line feed."""
        for number, block in enumerate(self._utf8()):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if not block.endswith(b"\n"):
                block += b"\n"
            *skipped, block = block.split(b"\n", skip_lines)
            skip_lines -= len(skipped)
            if block:
                yield block

    def first_lines(self, count: int) -> list[str]:
        lines: list[bytes] = []
        for block in self.blocks():
            lines += block.split(b"\n", count)[:-1]
            if len(lines) >= count:
                break
        return [line.decode().replace("\xa0", " ") for line in lines[:count]]

    def _utf8(self) -> Iterator[bytes]:
        with self.open() as stream:
            if codecs.lookup(self.encoding).name == "utf-8":
                while block := stream.read(BLOCK_BYTES):
                    yield block + stream.readline()
                return
            with io.TextIOWrapper(stream, self.encoding) as decoded:
                while text := decoded.read(BLOCK_BYTES):
                    yield (text + decoded.readline()).encode()


def _first_beyond_ascii(opener: Opener) -> bytes:
    """The first block that can tell encodings apart, ending on a whole character."""
    with opener() as stream:
        while (block := stream.read(BLOCK_BYTES)) and block.isascii():
            pass
        while block and block[-1] > 127 and (more := stream.read(2)):
            block += more
    return block
