"""Errors that reach the user as a message, without a traceback."""

from collections.abc import Sequence


class CajuError(Exception):
    """The root of everything that caju-dsl refuses or fails to do. `fix` says how to go on."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message, fix)
        self.message, self.fix = message, fix

    def __str__(self) -> str:
        return f"{self.message}\nfix: {self.fix}" if self.fix else self.message


class RecordError(CajuError):
    """The record is damaged, or no longer matches the protocol, the code or the data."""


class RunError(CajuError):
    """A value could not be computed. What was committed stays, and the run can resume."""


class CheckFailedError(CajuError):
    """A required check failed, and the run stops until an amendment supersedes it."""

    def __init__(self, names: Sequence[str]) -> None:
        fix = f"append an amendment with `supersede {names[0]} by NEW_CHECK`, then `caju-dsl amend` and `caju-dsl run`"
        super().__init__(f"the run stops, because a required check failed: {', '.join(names)}", fix)
