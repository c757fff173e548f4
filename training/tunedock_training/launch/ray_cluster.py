"""Running one fit on a Ray cluster."""

import os
from typing import Any, cast

from tunedock.errors import UserError
from tunedock_training.launch.job import Job
from tunedock_training.launch.workers import RESTARTS, raise_refusal, take_own_gpu, work


def on_ray(job: Job) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray import train
    from ray.train.torch import TorchTrainer

    try:
        ray.init()
    except ConnectionError as error:
        raise UserError(f"Cannot reach the Ray cluster: {error} Check RAY_ADDRESS.") from None
    try:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        nodes = [
            int(node["Resources"]["CPU"])
            for node in cast(Any, ray).nodes()
            if node["Alive"] and "CPU" in node["Resources"]
        ]
        workers = job.recipe.training.devices or gpus or len(nodes) or 1
        cores = max(1, min(nodes, default=1) // -(-workers // max(1, len(nodes))))
        TorchTrainer(
            _ray_worker,
            train_loop_config={"job": job},
            scaling_config=train.ScalingConfig(
                num_workers=workers, use_gpu=gpus > 0, resources_per_worker={"CPU": cores}
            ),
            run_config=train.RunConfig(
                storage_path=str(job.folder / "ray"), failure_config=train.FailureConfig(max_failures=RESTARTS)
            ),
        ).fit()
    except train.TrainingFailedError as error:
        raise_refusal(job)
        raise UserError(f"Ray gave up: {str(error).strip()[-500:]} Run the same command again to resume.") from None
    finally:
        ray.shutdown()


def _ray_worker(config: dict[str, Job]) -> None:
    take_own_gpu()
    work(config["job"])
