"""`tunedock new`: a team's own Pulumi project."""

from collections.abc import Iterator
from pathlib import Path

from tunedock.errors import UserError
from tunedock_infra import shipped
from tunedock_infra.commands.new.pin import installed_pin

# What a file that the folder already had has to gain.
_NEEDED_IN = {
    ".gitignore": "Add `/runs/`, `*.mar` and `.venv/` to it: runs hold rows of your data.",
    "__main__.py": "Pulumi runs this file, so it has to call tunedock_infra.program.main().",
    "Pulumi.yaml": "Its `name` has to be tunedock, which is the prefix of every setting.",
}


def write_project(folder: Path) -> Iterator[str]:
    """Yields what the user has to know. A file that exists is never touched."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder, which need not exist.")
    pin = installed_pin()
    files = {name: shipped.read(shipped.ROOT / name) for name in shipped.FOR_PROJECTS} | {
        "README.md": shipped.read(Path(__file__).with_name("README.md")),
        "requirements.txt": f"{pin.requirement}\n".encode(),
    }
    remedies = _NEEDED_IN | {"requirements.txt": f"It needs the line: {pin.requirement}"}
    written = 0
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
            written += 1
        except FileExistsError:
            if not path.is_file() or shipped.read(path) != content:
                yield f"Kept your {path}, which differs from tunedock's. {remedies.get(name, '')}".strip()
    yield f"Wrote {written} files in {folder}. Its README.md has the next steps."
    if pin.obstacle:
        yield (
            f"{pin.obstacle} Before CI can install it, change tunedock's line in {folder / 'requirements.txt'} to:\n"
            "  tunedock[train,infra] @ git+https://HOST/OWNER/tunedock@COMMIT"
        )
