"""The exceptions that Tenon raises."""

from tenon._scratch import without_scratch_path


class Error(Exception):
    """Something that Tenon cannot accept or cannot get. The message says where, and why."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_scratch_path(str(message)))


class ModelError(Error):
    """A model cannot be read, edited, converted or built as asked."""


class EngineFileError(Error):
    """An engine cannot be loaded or saved."""


class InputError(Error, ValueError):
    """The arrays of a run do not suit the engine."""


class DeviceError(Error):
    """A GPU or one of its libraries is missing or has failed, or its memory has run out."""


class InternalError(RuntimeError):
    """A fault in Tenon, which is worth a bug report."""
