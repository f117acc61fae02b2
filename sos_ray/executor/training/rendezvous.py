"""How the workers of a private Ray find each other: through a file, and then over loopback.

PyTorch's usual TCP store listens on every interface, and asks DNS for its peer's name.
"""

import os
import socket
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray.train
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, get_device


@dataclass
class OneMachine(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True  # as for Ray's own backend: NCCL needs to see its peers

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = os.path.join(backend_config.folder, uuid.uuid4().hex)  # a restart needs a new one
        worker_group.execute(_join, file, backend_config.timeout_s)


def _join(file: str, timeout_seconds: float) -> None:
    loopback, context = socket.if_indextoname(1), ray.train.get_context()
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.distributed.init_process_group(
        "nccl" if get_device().type == "cuda" else "gloo",
        f"file://{file}",
        timedelta(seconds=timeout_seconds),
        context.get_world_size(),
        context.get_world_rank(),
    )
