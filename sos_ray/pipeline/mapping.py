"""A model over a pool of images, on Ray Data. `label` and `predict` both run through here."""

import logging
import math
import pickle
import warnings
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import msgspec
import ray
import ray.data

from sos_ray.config import PoolSettings
from sos_ray.formats.pool import Entry
from sos_ray.formats.shards import Row
from sos_ray.formats.storage import Location
from sos_ray.pipeline import resources
from sos_ray.pipeline.worker import Ledger, Model, Worker

log = logging.getLogger(__name__)

_GPU_BATCH = 8
_GPU_BATCHES_PER_TASK = 4
_FRUITLESS_PASSES = 20


def map_images(
    build: Callable[[str], Model], folder: Location, entries: list[Entry], settings: PoolSettings
) -> Generator[list[Row]]:
    """Yield one row for each entry, a task's rows at a time, in no set order.

    Each actor calls `build` once, with its device's name. A dead actor is replaced, and its tasks
    wait for another pass. Ray's own retry would tie them to that actor, for which a cluster that
    has lost a node may never have room.
    """
    key = f"{settings.section}.actors"
    plan = resources.plan(settings.device, settings.actors, len(entries), key)
    resources.require_visible(folder, plan)
    batch_size = settings.batch_size or (_GPU_BATCH if plan.gpus else 1)
    per_task = settings.images_per_task or batch_size * (_GPU_BATCHES_PER_TASK if plan.gpus else 1)
    per_task = min(per_task, math.ceil(len(entries) / plan.count))
    log.info("%d images for %d actor(s) on %s", len(entries), plan.count, plan.device)

    starts = range(0, len(entries), per_task)
    tasks = {entries[start].name: entries[start : start + per_task] for start in starts}
    beside_driver = resources.on_node(ray.get_runtime_context().get_node_id())
    ledger: Any = ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=beside_driver).remote()
    arguments = partial(build, plan.device), folder, batch_size, ledger
    try:
        fruitless = 0
        while fruitless < _FRUITLESS_PASSES:
            fruitless += 1
            for rows in _one_pass(list(tasks.values()), arguments, plan):
                if tasks.pop(rows[0]["file_name"], None):
                    fruitless = 0
                    yield rows
            if not tasks:
                return
            log.warning("An actor died: %d task(s) are tried again", len(tasks))
            plan = resources.plan(plan.device, None, min(plan.count, len(tasks)), key)
        raise OSError(f"actors have died {fruitless} times in a row: see Ray's logs")
    finally:
        ray.kill(ledger)


def _one_pass(
    tasks: list[list[Entry]], arguments: tuple[Any, ...], plan: resources.Plan
) -> Generator[list[Row]]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    items = [{"entries": msgspec.msgpack.encode(task)} for task in tasks]
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    dataset.context.enable_progress_bars = False
    dataset.context.max_errored_blocks = -1
    dataset.context.max_consecutive_actor_init_deaths = _FRUITLESS_PASSES
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # `max_restarts` is one
    results: Any = dataset.map_batches(
        Worker,
        fn_constructor_args=arguments,
        batch_size=None,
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
        max_restarts=0,
        runtime_env={"env_vars": plan.variables},
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for data in batch["result"].to_pylist():
            if isinstance(result := pickle.loads(data), Exception):
                raise result
            yield result
