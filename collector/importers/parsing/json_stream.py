"""One pass over a JSON object, in which one array may be far larger than memory.

The standard decoder does the parsing, a value at a time. Unlike ijson it takes the NaN and raw
tabs that benchmark tools write, gives line numbers, and yields the keys on both sides of the array
in the same pass.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from opwatch.collector.importers.parsing.flaw import Flaw, Unknown
from opwatch.collector.importers.parsing.input_file import size_text

MAX_KEPT_CHARS = 512 * 2**20
MAX_ITEM_CHARS = 64 * 2**20
CHUNK_CHARS = 2**20
# A number or a word this near the end of the buffer may go on in the next chunk.
_MARGIN = 16
_SIGN = re.compile(r"[^ \t\r\n]")


def read_object(
    stream: IO[str], streamed_key: str, consume: Callable[[Iterator[Any]], object]
) -> dict[str, Any]:
    """The whole object, with what `consume` returns in place of the array at `streamed_key`."""
    cursor = _Cursor(stream)
    if cursor.peek() != "{":
        raise Unknown(
            "this JSON is a list, and every format that can be imported is an object. "
            "For a trace, use torch.profiler of a PyTorch that was built with Kineto"
        )
    found: dict[str, Any] = {}
    room = MAX_KEPT_CHARS
    for _ in cursor.members("{", "}"):
        if cursor.peek() != '"':
            raise cursor.flaw("expecting a key in double quotes")
        key = cursor.value(MAX_ITEM_CHARS)
        cursor.expect(":")
        if key == streamed_key:
            found[key] = consume(cursor.value(MAX_ITEM_CHARS) for _ in cursor.members("[", "]"))
        else:
            start = cursor.offset
            found[key] = cursor.value(room, stated_limit=MAX_KEPT_CHARS)
            room -= cursor.offset - start
    if cursor.peek():
        raise cursor.flaw("more text follows the object")
    return found


class _Cursor:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._text = ""
        self._at = 0
        self._chars_dropped = 0
        self._lines_dropped = 0

    @property
    def offset(self) -> int:
        return self._chars_dropped + self._at

    def peek(self) -> str:
        """The next sign that is not white space; empty at the end."""
        while not (sign := _SIGN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more(CHUNK_CHARS):
                return ""
        self._at = sign.start()
        return sign[0]

    def expect(self, signs: str) -> str:
        sign = self.peek()
        if not sign or sign not in signs:
            raise self.flaw(f"expecting {' or '.join(map(repr, signs))}")
        self._at += 1
        return sign

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each member of an object or array, for the caller to read it."""
        self.expect(opening)
        if self.peek() == closing:
            self._at += 1
            return
        ends = f",{closing}"
        yield
        while self.expect(ends) == ",":
            yield

    def value(self, limit: int, stated_limit: int | None = None) -> Any:
        self.peek()
        while True:
            error = None
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as caught:
                error = caught
                end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            except RecursionError:
                raise Flaw("its JSON is nested too deeply", self._line()) from None
            except ValueError:
                raise self.flaw("a number has thousands of digits") from None
            held = end - self._at
            if held > limit:
                most = size_text(stated_limit or limit)
                raise Flaw(f"its JSON passes the limit of {most} here", self._line())
            if end + _MARGIN < len(self._text):
                break
            # Doubling keeps the cost of parsing a long value again and again linear.
            if not self._read_more(max(CHUNK_CHARS, min(held, limit - held))):
                break
        self._at = end
        if error:
            raise self.flaw(error.msg.removesuffix(" at").lower())
        return value

    def flaw(self, cause: str) -> Flaw:
        if not self._text[self._at :].strip():
            return Flaw("the JSON stops short, as if its writer had not finished", self._line())
        return Flaw(f"not valid JSON: {cause}", self._line())

    def _line(self) -> str:
        line = self._lines_dropped + self._text.count("\n", 0, self._at) + 1
        return f"line {line}"

    def _read_more(self, size: int) -> bool:
        if more := self._stream.read(size):
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._chars_dropped += self._at
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
