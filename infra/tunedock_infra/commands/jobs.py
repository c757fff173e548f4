"""`train --on STACK` and the commands around it. A job's state is all in the cluster and the store."""

import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import tenacity

from tunedock.errors import UserError
from tunedock.recipe import Recipe
from tunedock.runs import Run
from tunedock_infra.clients.tools import kubectl_command
from tunedock_infra.commands.stack import Stack
from tunedock_infra.jobs.bundle import JOB_NAME, LOG, RUN, Bundle, Command, JobRecord, bundle_recipe
from tunedock_infra.jobs.cluster import STOPPED, JobCluster, Status
from tunedock_infra.jobs.fetching import choose_folder, fetch_run, holds
from tunedock_infra.jobs.manifests import demand_of, job_manifest, ray_manifest
from tunedock_infra.jobs.store import JobStore, open_job_store
from tunedock_infra.stack.site import Site

POLL_SECONDS = 2.0
# A count and not a deadline, which would expire while a laptop sleeps.
_ATTEMPTS = 30


@contextlib.contextmanager
def jobs_on(stack_name: str, say: Callable[[str], None]) -> Iterator[Jobs]:
    stack = Stack(stack_name)
    if "training" not in stack.outputs:
        raise UserError(
            f"The stack {stack_name} has no place to train. Give it one, as docs/remote-training.md shows, "
            "and run `pulumi up`."
        )
    site = Site.parse(stack.outputs["training"], f"The output `training` of {stack_name}")
    outputs = stack.secrets() if "kubeconfig" in stack.outputs else stack.outputs
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        cluster = JobCluster(kubectl_command(outputs, Path(scratch)), site)
        yield Jobs(stack_name, site, cluster, open_job_store(site.store, stack.project), Path(scratch), say)


@dataclass(frozen=True)
class Jobs:
    stack: str
    site: Site
    cluster: JobCluster
    store: JobStore
    scratch: Path
    say: Callable[[str], None]

    def train(self, recipe: Recipe, command: Command, out: Path | None) -> Path:
        """Starts or resumes the job unless it is running or has finished, and then attaches to it."""
        demand = demand_of(recipe, command, self.site)
        bundle = bundle_recipe(recipe, command)
        job = bundle.job
        if holds(folder := choose_folder(job, recipe.name, out), job):
            self.say(f"{folder} was already trained with this recipe and data.")
            return folder
        is_active = self.cluster.status(job).is_active
        if not self.store.exists(f"{job}.json"):
            self._send(bundle)
        elif self._record(job) != bundle.record:
            # The same base model, now in another folder.
            self._write(f"{job}.json", bundle.record.model_dump_json().encode())
        if is_active or self._has_finished(job):
            return self.attach(job, out)
        self.cluster.delete(job)
        seen = sum(map(len, self._log(job, 0)))
        manifest = ray_manifest if bundle.record.ray else job_manifest
        self.cluster.create(manifest(job, self.site, demand, self.store.admit_pods(job)))
        self.say(f"Started {job}. It goes on without this machine: `tunedock attach {job} --on {self.stack}`.")
        return self.attach(job, out, seen)

    def attach(self, job: str, out: Path | None, seen: int = 0) -> Path:
        """Follows the job to its end, and returns the run folder on this machine."""
        record = self._record(job)
        if holds(folder := choose_folder(job, record.name, out), job):
            return folder
        status = self._follow(job, seen)
        if not self._has_finished(job):
            how = f"failed: {status.detail}" if status.state == "failed" else "was stopped"
            raise UserError(f"{job} {how}. The same `tunedock {record.command}` resumes it from its last checkpoint.")
        # Another run may have taken the first choice in the meantime.
        if not holds(folder := choose_folder(job, record.name, out), job):
            fetch_run(self.store, job, record, folder)
        self.say(f"The stack keeps the job's data and run until `tunedock discard {job} --on {self.stack}`.")
        return folder

    def listing(self) -> Iterator[tuple[str, datetime, Status]]:
        statuses = self.cluster.statuses()
        for entry in sorted(self.store.entries(), key=lambda entry: entry.written):
            if found := re.fullmatch(rf"({JOB_NAME})\.json", entry.name):
                status = statuses.get(found[1], STOPPED)
                has_finished = not status.is_active and self._has_finished(found[1])
                yield found[1], entry.written, Status("finished") if has_finished else status

    def cancel(self, job: str) -> None:
        self._record(job)
        self.cluster.delete(job)

    def discard(self, job: str) -> None:
        self._record(job)
        if self.cluster.status(job).is_active:
            raise UserError(f"{job} is still running. Stop it first with `tunedock cancel {job} --on {self.stack}`.")
        self.cluster.delete(job)
        # Without its record, a job that is half removed is sent afresh and never mistaken for a whole one.
        self.store.remove(f"{job}.json")
        self.store.remove_folder(job)

    def _record(self, job: str) -> JobRecord:
        if not re.fullmatch(JOB_NAME, job) or not self.store.exists(f"{job}.json"):
            raise UserError(f"The stack {self.stack} has no job {job!r}. `tunedock jobs --on {self.stack}` lists them.")
        return JobRecord.from_json(b"".join(self.store.read(f"{job}.json")), f"The record of {job}")

    def _has_finished(self, job: str) -> bool:
        return self.store.exists(Run(Path(job, RUN)).record_file.as_posix())

    def _send(self, bundle: Bundle) -> None:
        self.store.remove_folder(bundle.job)
        for name, content in bundle.files.items():
            self._write(f"{bundle.job}/{name}", content)
        self._write(f"{bundle.job}.json", bundle.record.model_dump_json().encode())

    def _write(self, name: str, content: Path | bytes) -> None:
        if isinstance(content, bytes):
            (source := self.scratch / Path(name).name).write_bytes(content)
            content = source
        self.store.write(name, content)

    def _log(self, job: str, offset: int) -> Iterator[bytes]:
        while piece := self.store.read_from(f"{job}/{LOG}", offset):
            offset += len(piece)
            yield piece

    def _follow(self, job: str, seen: int) -> Status:
        def look() -> tuple[Status, bytes]:
            # The status is read first, so the log of a job that has ended is complete.
            return self.cluster.status(job), b"".join(self._log(job, seen))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UserError),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=tenacity.wait_fixed(POLL_SECONDS * 2),
            reraise=True,
        )
        unfinished, before = b"", None
        while True:
            try:
                status, news = retrying(look)
            except UserError as error:
                raise UserError(f"{error}\nThe job goes on. Run `tunedock attach {job} --on {self.stack}`.") from None
            seen += len(news)
            *lines, unfinished = re.split(b"[\r\n]", unfinished + news + (b"" if status.is_active else b"\n"))
            for line in filter(bytes.strip, lines):
                self.say(line.decode(errors="replace"))
            if not status.is_active:
                return status
            if status.state == "waiting" and status != before:
                self.say(f"Waiting {status.detail}")
            before = status
            time.sleep(POLL_SECONDS)
