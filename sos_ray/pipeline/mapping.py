"""A model over a pool of images, on Ray Data. `label` and `predict` both run through here."""

import logging
import math
import pickle
from collections.abc import Callable, Generator
from functools import partial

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


def map_images(
    build: Callable[[str], Model], folder: Location, entries: list[Entry], settings: PoolSettings
) -> Generator[list[Row]]:
    """Yield one row for each entry, a task's rows at a time, in no set order.

    Each actor calls `build` once, with its device's name.
    """
    plan = resources.plan(
        settings.device, settings.actors, len(entries), f"{settings.section}.actors"
    )
    resources.require_visible(folder, plan)
    batch_size = settings.batch_size or (_GPU_BATCH if plan.gpus else 1)
    per_task = settings.images_per_task or batch_size * (_GPU_BATCHES_PER_TASK if plan.gpus else 1)
    per_task = min(per_task, math.ceil(len(entries) / plan.count))
    log.info("%d images for %d actor(s) on %s", len(entries), plan.count, plan.device)

    tasks = [
        {"entries": msgspec.msgpack.encode(entries[start : start + per_task])}
        for start in range(0, len(entries), per_task)
    ]
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
    dataset.context.enable_progress_bars = False
    beside_driver = resources.on_node(ray.get_runtime_context().get_node_id())
    ledger = ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=beside_driver).remote()
    results = dataset.map_batches(
        Worker,
        fn_constructor_args=(partial(build, plan.device), folder, batch_size, ledger),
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
        runtime_env={"env_vars": plan.variables},
    )
    try:
        for batch in results.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for data in batch["result"].to_pylist():  # type: ignore[union-attr]
                if isinstance(result := pickle.loads(data), Exception):
                    raise result
                yield result
    finally:
        ray.kill(ledger)  # type: ignore[arg-type]
