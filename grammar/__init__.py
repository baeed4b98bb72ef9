"""Protocol text to syntax tree."""

from .errors import ParseError
from .nodes import Span
from .parse import MAX_CHARACTERS, later_errors, parse, parse_amendments, parse_expression

__all__ = ["MAX_CHARACTERS", "ParseError", "Span", "later_errors", "parse", "parse_amendments", "parse_expression"]
