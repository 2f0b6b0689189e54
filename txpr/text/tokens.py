"""Splitting the text of a tape into tokens, a line at a time."""

import re
from collections.abc import Callable
from typing import TypeVar

from txpr.errors import ParseError

T = TypeVar("T")

# A string that is never closed takes the rest of its line, or each later quote would scan it again.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|->|#.*|[%$@]?[\w.+-]+|\S', re.ASCII)


class Line:
    """The tokens of one line, read from left to right."""

    def __init__(self, number: int, text: str) -> None:
        self.number = number
        matches = list(_TOKEN.finditer(text))
        has_comment = bool(matches) and matches[-1].group().startswith("#")
        self.comment = matches.pop().group()[1:].strip() if has_comment else ""
        self._tokens = [match.group() for match in matches]
        self._columns = [match.start() + 1 for match in matches]
        self._columns.append(matches[-1].end() + 1 if matches else 1)
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        """A coming token, or "" past the end."""
        position = self.position + ahead
        return self._tokens[position] if position < len(self._tokens) else ""

    def take(self, what: str, pattern: str = ".+") -> str:
        token = self.peek()
        if not re.fullmatch(pattern, token, re.ASCII):
            raise self.expected(what)
        self.position += 1
        return token

    def skip(self, token: str) -> bool:
        found = self.peek() == token
        if found:
            self.position += 1
        return found

    def require(self, token: str) -> None:
        if not self.skip(token):
            raise self.expected(f"'{token}'")

    def end(self) -> None:
        if self.peek():
            raise self.expected("the end of the line")

    def separated(self, read: Callable[[], T]) -> list[T]:
        items = [read()]
        while self.skip(","):
            items.append(read())
        return items

    def enclosed(self, brackets: str, read: Callable[[], T]) -> list[T]:
        self.require(brackets[0])
        items = [] if self.peek() == brackets[1] else self.separated(read)
        self.require(brackets[1])
        return items

    def error(self, message: str, position: int | None = None) -> ParseError:
        """An error at the token in `position`, or at the one that was read last."""
        position = max(self.position - 1, 0) if position is None else position
        return ParseError(message, self.number, self._columns[position])

    def expected(self, what: str) -> ParseError:
        got = repr(self.peek()[:40]) if self.peek() else "the end of the line"
        return self.error(f"expected {what}, got {got}.", self.position)
