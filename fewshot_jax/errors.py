"""The failures that commands report as one plain message."""


class UserError(ValueError):
    """Something the user can put right: a setting, a path or a file. Commands exit with status 2."""


class TrainingError(RuntimeError):
    """The run went wrong and was stopped. Commands exit with status 1."""


class Interrupted(BaseException):
    """A signal ended the run after its state was saved. Commands exit with 128 plus the signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
