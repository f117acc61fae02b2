"""A model over a pool of images, on Ray Data. `label` and `predict` both run through here."""

import logging
import math
import pickle
import warnings
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import ray
import ray.data

from sos_ray.executor import GPU_BATCH, ImageJob, gpus, internals, resources, visibility
from sos_ray.executor.waiting import Patience
from sos_ray.executor.worker import CrashLog, Worker
from sos_ray.formats.pool import Entry
from sos_ray.store.rows import Row

log = logging.getLogger(__name__)

_IMAGES_WORTH_A_GPU = 2000
_IMAGES_WORTH_SHARING_A_GPU = 500
_MOST_GPUS_UNASKED = 64
_GPU_BATCHES_PER_TASK = 4
_MAX_PASSES_WITHOUT_PROGRESS = 20


def map_images(job: ImageJob) -> Generator[list[Row]]:
    """Yield one row for each entry, a task's rows at a time, in no set order.

    A dead actor is replaced, and its tasks wait for another pass. Ray's own retry would tie them to
    that actor, for which a cluster that has lost a node may never have room.
    """
    folder, entries, settings = job.folder, job.entries, job.settings
    worth_starting = min(_MOST_GPUS_UNASKED, math.ceil(len(entries) / _IMAGES_WORTH_A_GPU))
    request = resources.Request(
        settings.section, settings.device, settings.wait_minutes, settings.actors, len(entries),
        worth_starting, settings.actors_per_gpu or 1,
    )  # fmt: skip
    plan = resources.plan(request)
    is_long = len(entries) >= plan.count * _IMAGES_WORTH_SHARING_A_GPU
    if plan.gpus and job.gpu_bytes and is_long and not (settings.actors or settings.actors_per_gpu):
        plan = resources.with_shared_gpus(plan, gpus.memory() / job.gpu_bytes)
    visibility.require_visible(folder, plan)
    batch_size = settings.batch_size or (GPU_BATCH if plan.gpus else 1)
    per_task = settings.images_per_task or batch_size * (_GPU_BATCHES_PER_TASK if plan.gpus else 1)
    per_task = min(per_task, math.ceil(len(entries) / plan.count))
    log.info("%d images for %d actor(s) on %s", len(entries), plan.count, plan.device)

    starts = range(0, len(entries), per_task)
    tasks = {entries[start].name: entries[start : start + per_task] for start in starts}
    beside_driver = resources.on_node(ray.get_runtime_context().get_node_id())
    crash_log: Any = (
        ray.remote(CrashLog).options(num_cpus=0, scheduling_strategy=beside_driver).remote()
    )
    # With `auto`, an actor whose own GPU turns out to be unusable goes on with the CPU.
    arguments = (
        partial(job.build, settings.device if plan.gpus else "cpu"),
        job.fetch,
        (folder, *job.files),
        batch_size,
        crash_log,
    )
    patience = request.patience(plan.resource)
    try:
        idle_passes = 0
        while idle_passes < _MAX_PASSES_WITHOUT_PROGRESS:
            idle_passes += 1
            for rows in _one_pass(list(tasks.values()), job.inputs, arguments, plan, patience):
                if tasks.pop(rows[0]["file_name"], None):
                    idle_passes = 0
                    yield rows
            if not tasks:
                return
            log.warning("An actor died: %d task(s) are tried again", len(tasks))
            plan = replace(plan, count=min(plan.count, len(tasks)))
        raise OSError(f"actors have died {idle_passes} times in a row: see Ray's logs")
    finally:
        ray.kill(crash_log)


def _one_pass(
    tasks: list[list[Entry]],
    inputs: dict[str, Any],
    arguments: tuple[Any, ...],
    plan: resources.Plan,
    patience: Patience,
) -> Generator[list[Row]]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    items = [
        {
            "entries": msgspec.msgpack.encode(task),
            "inputs": pickle.dumps({e.name: inputs[e.name] for e in task if e.name in inputs}),
        }
        for task in tasks
    ]
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    dataset.context.enable_progress_bars = False
    dataset.context.max_errored_blocks = -1
    dataset.context.max_consecutive_actor_init_deaths = _MAX_PASSES_WITHOUT_PROGRESS
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # `max_restarts` is one
    results: Any = dataset.map_batches(
        Worker,
        fn_constructor_args=arguments,
        batch_size=1,  # a row is a whole task. With GPUs, Ray Data demands a number
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            min_size=1,
            initial_size=plan.count,
            max_size=plan.count,
            max_tasks_in_flight_per_actor=2,
            max_concurrent_calls_per_actor=2,
            enable_true_multi_threading=True,
        ),
        num_cpus=plan.cpus,
        num_gpus=plan.gpus,
        # Or, after its first result, Ray Data would ask for a few bytes of memory with each actor,
        # and an autoscaler whose node types state no memory would replace no lost node.
        memory=0,
        max_restarts=0,
        runtime_env={"env_vars": plan.variables},
    )
    batches = results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    with internals.iterating(results) as stop, patience.watching(stop):
        for batch in batches:
            for data in batch["result"].to_pylist():
                if isinstance(result := pickle.loads(data), Exception):
                    raise result
                yield result
