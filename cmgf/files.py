"""Writing a file so that it is either whole or not there."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def is_special(path: Path) -> bool:
    """Whether something other than a regular file is there, such as /dev/null or a named pipe."""
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: str | os.PathLike, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended and it is on the disk.

    Only its owner can read a `private` file. Any other keeps the permissions of the one before.
    A device or a named pipe cannot be replaced, so it is sent the whole file instead.
    """
    if is_special(Path(path)):
        with open(path, "wb") as device, tempfile.TemporaryFile() as whole:
            yield whole
            whole.seek(0)
            shutil.copyfileobj(whole, device)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    inherits = target.exists() and not private
    mode = 0o600 if private or inherits else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if inherits:
                with suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
