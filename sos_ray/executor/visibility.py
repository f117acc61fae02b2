"""Whether the cluster's nodes see the files that the driver does."""

import os
import socket
import uuid

import ray

from sos_ray.errors import InputError
from sos_ray.executor.resources import Plan, nodes, on_node
from sos_ray.storage import Location


def await_neighbours() -> None:
    """Wait until every other node on the driver's machine has unpacked the job's working folder.

    They share one path, which each deletes first. Meanwhile nothing can be imported from it.
    """
    if not ray.get_runtime_context().runtime_env.get("working_dir"):
        return
    here, ready = ray.get_runtime_context().get_node_id(), ray.remote(lambda: None)
    for node in nodes():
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
    here, needed = ray.get_runtime_context().get_node_id(), plan.resource
    others = [n["NodeID"] for n in nodes() if n["NodeID"] != here and n["Resources"].get(needed)]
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
