"""The failures that commands report as one plain message."""

import re

# Control characters, line separators, changes of writing direction, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    r"""Users' text in a form that cannot break a line or drive the terminal.

    Args:
        value: a name, a path or a label.

    Returns:
        Its text, with control characters written as in a Python string.

    Example:
        >>> print(printable("two\nlines"))
        two\nlines
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


class _OneLine(BaseException):
    """Messages quote names as they are. This makes them safe wherever they are shown."""

    def __str__(self) -> str:
        return printable(super().__str__())


class UserError(_OneLine, ValueError):
    """Something the user can put right: a setting, a path or a file. Commands exit with status 2."""


class TrainingError(_OneLine, RuntimeError):
    """The run went wrong and was stopped. Commands exit with status 1."""


class Interrupted(_OneLine):
    """A signal ended the run, and nothing that it had done is lost. Commands exit with 128 plus the signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
