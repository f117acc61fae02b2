"""What the connected cluster can give, and what its nodes can see."""

import math
import os
import socket
import sys
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sos_ray.errors import InputError
from sos_ray.formats.storage import Location

_CORES_PER_ACTOR = 8  # past this, another actor gains more than more threads
_BYTES_PER_ACTOR = 6e9
_CORES_PER_GPU = 4

# glibc hands large blocks back to the system at once, so each layer's tensors would be faulted in
# anew. These keep them, in one arena for all threads, on huge pages.
_ALLOCATOR = ":".join(
    f"glibc.malloc.{option}"
    for option in ("mmap_max=0", "trim_threshold=4000000000", "arena_max=1", "hugetlb=1")
)


@dataclass(frozen=True)
class Plan:
    device: str
    count: int
    cpus: float  # of each actor or worker

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def gpus(self) -> int:
        return int(self.device == "cuda")

    @property
    def variables(self) -> dict[str, str]:
        threads = {"OMP_NUM_THREADS": str(self.threads), "MKL_NUM_THREADS": str(self.threads)}
        return threads if self.gpus else threads | {"GLIBC_TUNABLES": _ALLOCATOR}


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _machines() -> list[tuple[dict[str, float], int]]:
    """Each kind of node with its number: those an autoscaler may start, or else those there are."""
    present = [(node["Resources"], 1) for node in _nodes()]
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    possible = [
        (dict(g.resources), sys.maxsize if g.max_count < 0 else g.max_count) for g in groups
    ]
    return max(possible, present, key=lambda kinds: (_total(kinds, "GPU"), _total(kinds, "CPU")))


def _total(machines: list[tuple[dict[str, float], int]], resource: str) -> int:
    return sum(int(resources.get(resource, 0)) * number for resources, number in machines)


def plan(device: str, wanted: int | None, most: int, key: str) -> Plan:
    """One process a GPU, or a share of the CPUs each. `wanted` is the setting named `key`."""
    machines = [(resources, number) for resources, number in _machines() if number]
    gpus = _total(machines, "GPU")
    if device == "cuda" or (device == "auto" and gpus):
        if (wanted or 1) > gpus:
            raise InputError(
                f"{key} and device call for {wanted or 1} GPU(s), but this cluster can give at "
                f"most {gpus}. Ask for fewer, or set device=cpu"
            )
        cores = min(r.get("CPU", 0) // r["GPU"] for r, _ in machines if r.get("GPU"))
        return Plan("cuda", min(wanted or gpus, most), min(_CORES_PER_GPU, cores))

    # Unasked, CPU work stays on the nodes that are up.
    nodes = [(node["Resources"], 1) for node in _nodes() if node["Resources"].get("CPU")]
    nodes = nodes or [(resources, 1) for resources, _ in machines if resources.get("CPU")]
    if not nodes:
        raise InputError("this cluster offers no CPU: start its nodes with --num-cpus above 0")
    count = min(most, wanted or sum(_actors_on(resources) for resources, _ in nodes))
    sizes = [resources["CPU"] for resources, _ in nodes]
    shares = {math.floor(100 * size / n) / 100 for size in set(sizes) for n in range(1, count + 1)}
    fitting = [s for s in shares if s and sum((size + 1e-6) // s for size in sizes) >= count]
    if not fitting:
        raise InputError(f"{key}: {count} is too many for {sum(sizes):g} CPUs")
    share = max(fitting)
    return Plan("cpu", count, math.floor(share) or share)  # Ray takes no fractions above 1


def _actors_on(resources: dict[str, float]) -> int:
    by_memory = resources.get("memory", math.inf) / _BYTES_PER_ACTOR
    return max(1, int(min(resources["CPU"] / _CORES_PER_ACTOR, by_memory)))


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def await_neighbours() -> None:
    """Other nodes on the driver's machine each replace a job's working folder, as the job connects.

    Until they have, nothing can be imported from it.
    """
    if not ray.get_runtime_context().runtime_env.get("working_dir"):
        return
    here, ready = ray.get_runtime_context().get_node_id(), ray.remote(lambda: None)
    for node in _nodes():
        if node["NodeID"] != here and node["NodeManagerHostname"] == socket.gethostname():
            place = on_node(node["NodeID"])
            ray.wait([ready.options(num_cpus=0, scheduling_strategy=place).remote()], timeout=30)


def check_visible(place: Location) -> None:
    """Run on a worker: fail unless it sees `place`, which the driver does."""
    if place.is_local and not os.path.exists(place.path):
        raise InputError(
            f"{place} is not visible on the worker node {ray.util.get_node_ip_address()}. "
            "Use a folder that every node mounts, or a URI such as s3://"
        )


def _problem(place: Location) -> str | None:
    try:
        check_visible(place)
    except InputError as error:
        return str(error)
    return None


def require_visible(place: Location, plan: Plan) -> None:
    """Ask every other node that could get the work. Nodes that join later check for themselves."""
    here, needed = ray.get_runtime_context().get_node_id(), "GPU" if plan.gpus else "CPU"
    others = [n["NodeID"] for n in _nodes() if n["NodeID"] != here and n["Resources"].get(needed)]
    if place.is_local:
        probe = ray.remote(_problem)
        asked = [
            probe.options(num_cpus=0, scheduling_strategy=on_node(n)).remote(place) for n in others
        ]
        for problem in filter(None, ray.get(asked)):
            raise InputError(problem)


def require_shared(folder: Location, plan: Plan) -> None:
    """As `require_visible`, where a folder of the same name on another disk would not do."""
    if folder.is_local:
        marker = folder / f".{uuid.uuid4().hex}.partial"
        marker.write(b"")
        try:
            require_visible(marker, plan)
        except InputError as error:
            raise InputError(str(error).replace(str(marker), str(folder))) from None
        finally:
            marker.delete()
