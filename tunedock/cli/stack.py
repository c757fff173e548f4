"""The commands that talk to a stack."""

from tunedock.cli.parts import Commands


def add_commands(commands: Commands) -> None:
    pass
