"""Whether PyTorch can use the GPUs that Ray counts. Ray also counts Apple's, and old ones."""

import logging
from collections.abc import Callable

import ray

from sos_ray.errors import InputError

log = logging.getLogger(__name__)


def _problem() -> str | None:
    from sos_ray.compute import hardware

    return hardware.gpu_problem()


def _memory() -> int:
    from sos_ray.compute import hardware

    return hardware.gpu_memory()


def _beside_a_gpu[T](function: Callable[[], T]) -> T:
    return ray.get(ray.remote(function).options(num_cpus=0, num_gpus=0.01).remote())


def memory() -> int:
    """The bytes of one of the GPUs, or 0 where PyTorch cannot use it."""
    return _beside_a_gpu(_memory)


def usable(device: str) -> bool:
    """Try one small operation on a node with a GPU. Only `auto` goes on after a failure."""
    problem = _beside_a_gpu(_problem)
    if problem and device == "cuda":
        raise InputError(f"device is cuda, but {problem}. Or set device=cpu")
    if problem:
        log.warning("Going on with the CPU, because %s", problem)
    return not problem
