"""How the workers of a private Ray find each other: through a file, and then over loopback.

PyTorch's usual TCP store listens on every interface, and asks DNS for its peer's name.
"""

import os
import socket
import uuid
from dataclasses import dataclass
from typing import Any

import ray.train
from ray.train.torch import config


@dataclass
class OneMachine(config.TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(config._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = os.path.join(backend_config.folder, uuid.uuid4().hex)  # a restart needs a new one
        worker_group.execute(_join, backend_config.backend, file)


def _join(backend: str, file: str) -> None:
    loopback, context = socket.if_indextoname(1), ray.train.get_context()
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    config._set_torch_distributed_env_vars()
    rank, workers = context.get_world_rank(), context.get_world_size()
    config._setup_torch_process_group(backend, rank, workers, f"file://{file}")
