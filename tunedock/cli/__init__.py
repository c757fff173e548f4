"""The command line, and how it ends. A command imports its part only when it runs, so help and errors are quick."""

import argparse
import errno
import os
import shlex
import sys
from collections.abc import Sequence

from tunedock.cli import serving, stack, training
from tunedock.cli.parts import Commands
from tunedock.errors import UserError
from tunedock.garbage import defer_collection, resume_collection


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tunedock", description="Fine-tune, package and serve a text model.")
    commands = Commands(parser)
    for group in (training, serving, stack):
        group.add_commands(commands)
    return parser


def command_line() -> int:
    """`main`, for a process that does nothing else."""
    defer_collection()
    status = main()
    resume_collection()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and len(sys.argv) == 1:
        # Azure ML starts an image with no arguments, and names the model's folder only in a variable.
        argv = [os.path.expandvars(word) for word in shlex.split(os.environ.get("TUNEDOCK_COMMAND", "--help"))]
    arguments = build_parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except UserError as error:
        message = str(error)
    except ModuleNotFoundError as error:
        extra = "infra" if str(error.name).startswith("azure") else arguments.extra
        message = (
            f"this command needs the package {error.name!r}. "
            f"Install tunedock[{extra}]; in a checkout, run: pip install -c constraints.txt '.[{extra}]'"
        )
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has what it wanted: do not flush at exit.
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        # torch, safetensors and tokenizers each report a full disk with an exception of their own.
        if os.strerror(errno.ENOSPC) in str(error):
            message = f"a disk is full ({error}). Free some space here or in TMPDIR, and run the command again."
        elif isinstance(error, OSError):
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        else:
            raise
    else:
        return 0
    print(f"error: {message}", file=sys.stderr)
    return 1
