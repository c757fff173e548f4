"""`tunedock push`: an upload with no deployment, so that CI can deploy what a laptop packaged."""

from pathlib import Path

from tunedock_infra.clients.stores.upload import Upload
from tunedock_infra.commands.stack import Stack
from tunedock_infra.workload.model import files_of, read_release


def push_release(release_file: Path, stack_name: str) -> dict[str, str]:
    """Returns what became of each file."""
    release = read_release("RELEASE", release_file)
    store = Stack(stack_name).store()
    return {
        file.local.name: f"{'uploaded to' if Upload(file.digest, file.local).run(store) else 'already in'} {store}"
        for file in files_of(release, release_file)
    }
