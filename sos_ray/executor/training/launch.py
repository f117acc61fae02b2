"""Starting the workers on Ray Train, and waiting for them."""

import logging
import tempfile
import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer

from sos_ray.errors import InputError
from sos_ray.executor import gpus, resources, session, visibility
from sos_ray.executor.training.job import Job
from sos_ray.executor.training.rendezvous import OneMachine
from sos_ray.executor.waiting import Patience, may_grow
from sos_ray.models.examples import Examples

log = logging.getLogger(__name__)

_RESIZE_SECONDS = 30  # between looks for new nodes
_STOP_SECONDS = 25  # Kubernetes kills a pod 30 seconds after its SIGTERM


def _run(config: dict[str, Any]) -> None:
    from sos_ray.executor.training import loop

    loop.run(config)


def _fit(trainer: TorchTrainer, job: Job, patience: Patience) -> None:
    """An interrupt asks the workers for a checkpoint, and waits for it unless it is repeated.

    On the main thread, Ray Train would take Ctrl-C for itself, and end without one.
    """
    outcome: Future[Any] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    try:
        while not wait([outcome], 1).done:
            patience.has_any()
        outcome.result()
    except KeyboardInterrupt:
        job.stop_request.write(b"")
        wait([outcome], _STOP_SECONDS)
        raise
    except TrainingFailedError as error:
        raise OSError(f"training failed. Its last cause: {error}") from error


def launch(job: Job, examples: Examples) -> None:
    settings = job.settings
    request = resources.Request(
        settings.section, settings.device, settings.wait_minutes, settings.workers,
        most=settings.passes, worth_starting=settings.passes,
    )  # fmt: skip
    plan = resources.plan(request)
    if settings.device == "cuda":
        gpus.usable("cuda")  # or the workers would fail to meet, with no word of why
    if (settings.workers or 1) > plan.count:
        log.warning("A step has work for %d: lower train.images_per_pass for more", plan.count)
    for place in filter(None, [job.images, job.start, job.validation and job.validation.folder]):
        visibility.require_visible(place, plan)
    log.info("%d images for up to %d workers on %s", examples.images, plan.count, plan.device)
    filesystem, path = job.scratch.parent.arrow()
    # A config may name weights of its own, which mmengine would otherwise unpickle.
    variables = plan.variables | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
    private = session.cluster_address() is None and ray.util.get_node_ip_address() == "127.0.0.1"
    workers: Any = (1, plan.count) if may_grow() and plan.count > 1 else plan.count  # or a range
    meeting = tempfile.TemporaryDirectory()
    trainer = TorchTrainer(
        _run,
        torch_config=OneMachine(folder=meeting.name) if private else None,
        train_loop_config={
            "job": replace(job, threads=plan.threads),
            "examples": ray.put(examples),
        },
        scaling_config=ScalingConfig(  # type: ignore[call-arg]
            num_workers=workers,
            elastic_resize_monitor_interval_s=_RESIZE_SECONDS,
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
        visibility.require_shared(job.out, plan)
        try:
            _fit(trainer, job, request.patience(plan.resource))
        finally:
            if job.fatal_error.is_file():
                raise InputError(job.fatal_error.read().decode()) from None
    finally:
        meeting.cleanup()
        job.scratch.delete_folder()
