"""A worker node on loopback. `ray start` joins only if it may look for a public address."""

import os
import signal

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    parameters = RayParams(
        gcs_address=os.environ["RAY_ADDRESS"],
        node_ip_address="127.0.0.1",
        num_cpus=1,
        object_store_memory=300_000_000,
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, head=False)
    print("Ray runtime started", flush=True)
    signal.pause()
