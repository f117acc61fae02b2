"""How many actors or workers to ask the cluster for, and of what size."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sos_ray.errors import InputError
from sos_ray.executor.gpus import usable
from sos_ray.executor.waiting import Patience, may_grow

log = logging.getLogger(__name__)

_CORES_PER_ACTOR = 8  # past this, another actor gains more than more threads
_BYTES_PER_ACTOR = 6e9
_CORES_PER_GPU = 4
_MOST_ACTORS_PER_GPU = 4

# glibc hands large blocks back to the system at once, so each layer's tensors would be faulted in
# anew. These keep them, in one arena for all threads, on huge pages.
_ALLOCATOR = ":".join(
    f"glibc.malloc.{option}"
    for option in ("mmap_max=0", "trim_threshold=4000000000", "arena_max=1", "hugetlb=1")
)


@dataclass(frozen=True)
class Plan:
    device: str
    count: int  # on a cluster, work begins with those that have a node
    cpus: float  # of each actor or worker
    per_gpu: int = 1  # actors that share one

    @property
    def resource(self) -> str:
        """What a node must have to take part."""
        return "GPU" if self.gpus else "CPU"

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def gpus(self) -> float:
        """Of each actor or worker."""
        return 100 // self.per_gpu / 100 if self.device == "cuda" else 0

    @property
    def variables(self) -> dict[str, str]:
        threads = {"OMP_NUM_THREADS": str(self.threads), "MKL_NUM_THREADS": str(self.threads)}
        threads["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's would spin on the model's cores
        return threads if self.gpus else threads | {"GLIBC_TUNABLES": _ALLOCATOR}


def nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class Request:
    section: str  # of the settings, for messages
    device: str
    wait_minutes: float
    wanted: int | None  # the user's number of actors or workers
    most: int  # that the work can be split among
    worth_starting: int = 1  # GPUs that the work would keep busy for longer than a node's start
    per_gpu: int = 1  # the user's number of actors that share one

    def patience(self, resource: str) -> Patience:
        return Patience(resource, self.wait_minutes, self.section)


def plan(request: Request) -> Plan:
    """One process a GPU, or a share of the CPUs each. On a cluster, it waits for the first node."""
    growing = may_grow()
    if growing:
        request.patience("GPU" if request.device == "cuda" else "CPU").ask_for_one()
    machines = [node["Resources"] for node in nodes()]
    gpus = sum(int(resources.get("GPU", 0)) for resources in machines)
    if request.device == "cuda" or (request.device == "auto" and gpus and usable("auto")):
        needed = math.ceil((request.wanted or 1) / request.per_gpu)
        if not gpus or (not growing and needed > gpus):
            raise InputError(
                f"the {request.section} settings call for {needed} GPU(s), but Ray "
                f"finds {gpus} here. Ask for fewer, or set device=cpu"
            )
        asked = max(gpus, request.worth_starting if growing else 1)
        count = min(request.most, request.wanted or asked * request.per_gpu)
        cores = min(each.get("CPU", 0) // each["GPU"] for each in machines if each.get("GPU"))
        cpus = min(_CORES_PER_GPU, cores) // request.per_gpu
        return Plan("cuda", count, cpus, request.per_gpu)
    if growing and request.device == "auto" and not gpus:
        log.warning("No GPU is up, so CPUs do the work. To ask for GPUs, set device=cuda")
    return _on_cpus(request, [each for each in machines if each.get("CPU")], growing)


def with_shared_gpus(plan: Plan, room: float) -> Plan:
    """As many actors on each GPU as its memory has `room` for, and its node has cores.

    A GPU then has work from one while another runs Python.
    """
    per_gpu = max(1, int(min(room, plan.cpus, _MOST_ACTORS_PER_GPU)))
    return replace(plan, count=plan.count * per_gpu, cpus=plan.cpus // per_gpu, per_gpu=per_gpu)


def _on_cpus(request: Request, machines: list[dict[str, float]], growing: bool) -> Plan:
    """Unasked, the work stays on the nodes that are up."""
    count = min(request.most, request.wanted or sum(map(_actors_on, machines)))
    sizes = [resources["CPU"] for resources in machines]
    if growing and count > sum(sizes):  # more nodes, and not ever smaller shares of these
        return Plan("cpu", count, max(1, min(r["CPU"] // _actors_on(r) for r in machines)))
    shares = {math.floor(100 * size / n) / 100 for size in set(sizes) for n in range(1, count + 1)}
    fitting = [s for s in shares if s and sum((size + 1e-6) // s for size in sizes) >= count]
    if not fitting:
        raise InputError(
            f"{request.section}: {count} processes are too many for {sum(sizes):g} CPUs"
        )
    share = max(fitting)
    return Plan("cpu", count, math.floor(share) or share)  # Ray takes no fractions above 1


def _actors_on(resources: dict[str, float]) -> int:
    by_memory = resources.get("memory", math.inf) / _BYTES_PER_ACTOR
    return max(1, int(min(resources["CPU"] / _CORES_PER_ACTOR, by_memory)))


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)
