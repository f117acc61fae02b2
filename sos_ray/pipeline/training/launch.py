"""Starting the workers on Ray Train, and waiting for them."""

import logging
import tempfile
from dataclasses import replace
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from sos_ray.errors import InputError
from sos_ray.formats.examples import Examples
from sos_ray.formats.storage import Location
from sos_ray.pipeline import resources, session
from sos_ray.pipeline.training.job import Job
from sos_ray.pipeline.training.rendezvous import OneMachine

log = logging.getLogger(__name__)


def _run(config: dict[str, Any]) -> None:
    from sos_ray.pipeline.training import loop

    loop.run(config)


def launch(job: Job, examples: Examples) -> None:
    settings = job.settings
    plan = resources.plan(settings.device, settings.workers, settings.batch_size, "train.workers")
    for folder in filter(None, [job.images, settings.val_images]):
        resources.require_visible(Location.of(folder), plan)
    log.info("%d images for %d worker(s) on %s", len(examples), plan.count, plan.device)
    filesystem, path = job.scratch.parent.arrow()
    # A config may name weights of its own, which mmengine would otherwise unpickle.
    variables = plan.variables | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
    private = session.cluster_address() is None and ray.util.get_node_ip_address() == "127.0.0.1"
    meeting = tempfile.TemporaryDirectory()
    trainer = TorchTrainer(
        _run,
        torch_config=OneMachine(folder=meeting.name) if private else None,
        train_loop_config={
            "job": replace(job, threads=plan.threads),
            "examples": ray.put(examples),
        },
        scaling_config=ScalingConfig(
            num_workers=plan.count,
            use_gpu=bool(plan.gpus),
            resources_per_worker={"CPU": plan.cpus, "GPU": plan.gpus},
        ),
        # The name is new each time. Resuming goes by our checkpoint, which appears whole or not at
        # all, so that neither a dead job nor an overlapping one can leave a state that blocks.
        run_config=RunConfig(  # type: ignore[call-arg]
            name=job.scratch.name,
            storage_filesystem=filesystem,
            storage_path=path,
            failure_config=FailureConfig(max_failures=settings.max_failures),
            worker_runtime_env={"env_vars": variables},
        ),
    )
    try:
        resources.require_shared(job.out, plan)
        try:
            trainer.fit()
        finally:
            if job.refusal.is_file():
                raise InputError(job.refusal.read().decode()) from None
    finally:
        meeting.cleanup()
        job.scratch.delete()
