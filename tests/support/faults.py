"""Cuts a command short at its changes to a folder, each time in a new copy of that folder.

    python -m tests.support.faults FOLDER COMMAND ...

FOLDER-0 is left to finish, and the later copies get `kill -9` and Ctrl-C in turn. FAULTS=100 tries every moment.
`upload DIGEST FILE` stands for what `push` and `pulumi up` do with the folder `store`.
"""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

from tunedock.cli import main
from tunedock_infra.clients.stores.folder import FolderStore
from tunedock_infra.clients.stores.upload import Upload


class _Watch:
    """Counts the changes below the working folder, and strikes just before one of them."""

    def __init__(self):
        self.changes, self.moment, self.strike = 0, None, None

    def __call__(self, event, arguments):
        writes = event == "open" and isinstance(arguments[0], str) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.chmod", "shutil.rmtree"):
            path = Path(arguments[0]).absolute()
            if path.is_relative_to(Path.cwd()) and path.suffix != ".py":
                self.changes += 1
                if self.changes == self.moment:
                    self.strike()


def _run(command):
    if command[0] != "upload":
        return main(command)
    Upload(command[1], Path(command[2])).run(FolderStore(Path("store")))
    return 0


def sweep(folder, command, strike, most):
    """Yields the status with which the command ended in each copy after the first."""
    sys.addaudithook(watch := _Watch())
    with contextlib.chdir(shutil.copytree(folder, f"{folder}-0")):
        assert _run(command) == 0
    # Counted from the end, where results get their names.
    moments = {*range(watch.changes, 0, -1)[:4], *range(watch.changes, 0, -max(1, watch.changes // most))}
    for number, moment in enumerate(sorted(moments), 1):
        copy = shutil.copytree(folder, f"{folder}-{number}")
        # A fork has all that the first run imported.
        if not (child := os.fork()):
            status = 2
            try:
                os.chdir(copy)
                watch.changes, watch.moment, watch.strike = 0, moment, lambda: strike(number)  # noqa: B023
                status = _run(command)
            except KeyboardInterrupt:
                status = 130
            finally:
                os._exit(status)
        yield os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def interrupt(number):
    signal.raise_signal(signal.SIGKILL if number % 2 else signal.SIGINT)


if __name__ == "__main__":
    # A shell's background job starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    endings = list(sweep(sys.argv[1], sys.argv[2:], interrupt, most=int(os.environ.get("FAULTS", "6"))))
    assert set(endings) == {-signal.SIGKILL, 130}, endings
