"""The release file: the small, committed description of one archive."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from tunedock.manifest import Precision
from tunedock.schema import Digest, Name, Schema, Stored
from tunedock.tasks import TaskName


class GateResult(Schema):
    """How closely the archive followed the trained model."""

    rows: int
    label_agreement: float | None
    largest_probability_gap: float
    """For an embedder, the distance between vectors over their length; for a generator, in log-probability."""


class Variant(Schema):
    """What the gate found for one faster precision."""

    passed: bool
    reason: str
    scores: dict[str, float] = {}
    passed_for_gpus: bool = False
    """The model is stored in 16 bits, and this precision passed on the few texts that there were."""


class GeneratorFacts(Schema):
    """What a stack needs to choose a generator's engine and GPUs."""

    attention_heads: PositiveInt
    kv_heads: PositiveInt
    vllm_objection: str | None
    """Why vLLM cannot serve it."""


class BaseArchive(Schema):
    """The base model of an adapter-only release: an archive of its own, which releases share."""

    digest: Digest
    size: PositiveInt


class Release(Stored):
    name: Name
    task: TaskName
    digest: Digest
    """The archive's SHA-256."""
    size: PositiveInt
    """The archive's size in bytes."""
    archive_format: PositiveInt
    labels: list[str]
    scores: dict[str, float]
    """The archive's own scores on the gate's labelled rows. With none, the run's held-out scores, if it is a run."""
    gate: GateResult
    base_model: str
    base_revision: str | None
    parameters: PositiveInt | None = None
    """The number of weights in the served model."""
    stored_precision: Precision = "float32"
    """Of those weights in the archive, or in its base archive."""
    four_bit: bool = False
    """Whether they are rounded to four bits. The embedded engine holds them so, and vLLM in its own precision."""
    generator: GeneratorFacts | None = None
    kv_cache_bytes: NonNegativeInt = 0
    """For a generator, what one request as long as its context window takes in float32."""
    variants: dict[Precision, Variant] = {}
    base: BaseArchive | None = None
    data_digests: dict[str, Digest] = {}
    """The SHA-256 of the files that it was trained on."""

    @property
    def gpu_variants(self) -> list[Precision]:
        return [name for name, variant in self.variants.items() if variant.passed or variant.passed_for_gpus]

    def archive_beside(self, release_file: Path) -> Path:
        """Where `package` put the archive. Its name holds the digest, so no version overwrites another."""
        return release_file.with_name(f"{self.name}-{self.digest[:12]}.mar")


def base_path(folder: Path, digest: str) -> Path:
    return folder / f"base-{digest[:12]}.mar"
