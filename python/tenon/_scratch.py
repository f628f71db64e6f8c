"""Files that carry what is in memory to the library, which reads some things only by path."""

import re
from tempfile import TemporaryDirectory

_PREFIX = "tenon-scratch-"


def scratch_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=_PREFIX)


def without_scratch_path(message: str) -> str:
    """The library starts a message with its file's name, but the user has never seen this one."""
    return re.sub(rf"^/[^:]*/{_PREFIX}[^:]*: ", "", message)
