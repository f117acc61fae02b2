"""One worker's training loop."""

import hashlib
import io
import math
import sys
import time
import warnings
from collections import defaultdict
from contextlib import nullcontext
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from torch.nn.parallel import DistributedDataParallel

from sos_ray.compute import hardware
from sos_ray.errors import InputError
from sos_ray.executor import resources, visibility
from sos_ray.executor.training.batches import Batches, loader
from sos_ray.executor.training.board import Board
from sos_ray.executor.training.job import Job
from sos_ray.executor.training.validation import gathered, measure, pictures
from sos_ray.models import trainable
from sos_ray.models.starting import start_from
from sos_ray.store import model as model_folder

_CHECKPOINT_SECONDS = 600
_LOOK_SECONDS = 2
_HELD_OUT = "ap", "ap50", "ar100", "classes"


def run(config: dict[str, Any]) -> None:
    """Ray Train's entry point. It calls this again on every worker after any of them dies."""
    job: Job = config["job"]
    # The momentum of unused weights decays into subnormal numbers, on which Intel's processors are
    # many times slower. It comes before any arithmetic, since threads inherit it as they start.
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", "Grad strides do not match")  # of 1 x 1 kernels: no cost
    if job.fatal_error.is_file() or job.stop_request.is_file():
        return
    problem = None
    try:
        visibility.check_visible(job.images)
        visibility.check_visible(job.scratch)
        loop = Loop(job)
    except InputError as error:
        problem = str(error)
    if problem := next(filter(None, gathered(problem)), None):
        job.fatal_error.write(problem.encode())
        return
    try:
        loop.train(ray.get(config["examples"]))
    except FloatingPointError as error:  # every worker sees it at the same step
        job.fatal_error.write(str(error).encode())
    except InputError as error:
        job.fatal_error.write(str(error).encode())
        raise
    except torch.OutOfMemoryError:
        job.fatal_error.write(b"out of GPU memory: lower train.images_per_pass or train.short_side")
        raise


class Loop:
    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, job.settings
        self.rank, self.workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self.device = ray.train.torch.get_device()
        half = None
        if self.settings.mixed_precision and hardware.has_bf16(self.device):
            half = torch.bfloat16
        elif self.settings.mixed_precision and self.device.type == "cuda":
            half = torch.float16
        torch.manual_seed(self.settings.seed)
        self.trainee = trainable.of(self.settings).build(job.config, self.device, half)
        if job.start:
            visibility.check_visible(job.start)
            start_from(self.trainee.model, job.start, [each.name for each in job.classes])
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=half == torch.float16)
        self.optimizer = self.trainee.optimizer
        scale = self.settings.batch_size / job.config["base_batch"]
        if self.settings.lr:
            scale = self.settings.lr / self.optimizer.defaults["lr"] * self.settings.batch_size / 16
        self.rates = [group["lr"] * scale for group in self.optimizer.param_groups]
        self.step, self.looked_at, self.node_count = 0, time.monotonic(), len(resources.nodes())
        self.failures: dict[str, str] = {}
        self.figures: dict[str, Any] = {}

    def train(self, examples: Any) -> None:
        job, settings = self.job, self.settings
        self._resume()
        first_step, saved_at = self.step, time.monotonic()
        if self.rank == 0:
            start = f"resuming after step {self.step}," if self.step else "beginning"
            sys.stderr.write(f"train: {start} on {self.workers} worker(s)\n")
        wrapped = DistributedDataParallel(
            self.trainee.model,
            device_ids=[self.device] if self.device.type == "cuda" else None,
            find_unused_parameters=settings.mmdet_config is not None and self.workers > 1,
        )
        board = None
        if self.rank == 0:
            board = Board(job.out / "tensorboard" / job.plan, self.step, settings.steps)
        processes = settings.loader_workers
        if processes is None:
            processes = job.threads if self.device.type == "cuda" else 0
        room = settings.cache_gb * 0.25e9  # the rest is the network's
        batches = Batches(
            examples, job.images, self.trainee.transform, settings, self.rank, self.workers, room
        )
        recent = []
        for passes, failures in loader(batches, self.step, processes):
            self.failures |= failures
            losses, overdue, stopping = self._step(wrapped, passes, time.monotonic() - saved_at)
            recent.append(losses)
            if board:
                board.note_pace(self.step, self.trainee.one_off)
            last = self.step == settings.steps
            if last or self.step % settings.log_every == 0 or self.step == first_step + 1:
                means = {name: sum(each[name] for each in recent) / len(recent) for name in losses}
                self.figures["losses"], recent = means, []
                if board:
                    board.add(
                        "train", self.step, means | {"lr": self.optimizer.param_groups[0]["lr"]}
                    )
            if job.validation and (last or self.step % settings.val_every == 0):
                metrics = measure(self.trainee, job, job.validation, self.failures)
                self.figures["validation"] = metrics
                if board:
                    means = {name: value for name, value in metrics.items() if name != "classes"}
                    board.add("validation", self.step, means)
            if job.held_out and last:
                metrics = measure(self.trainee, job, job.held_out, self.failures)
                shown = {name: value for name, value in metrics.items() if name in _HELD_OUT}
                self.figures["held_out"] = {"images": len(job.held_out.entries)} | shown
            if last or overdue or stopping or self.step % settings.checkpoint_every == 0:
                self.failures = {k: v for part in gathered(self.failures) for k, v in part.items()}
                if board:
                    board.publish()
                    if not last:
                        self._save()
                saved_at = time.monotonic()
            if stopping and not last:
                return
        self._finish(first_step)

    def _step(
        self, wrapped: Any, passes: dict[int, list[Any]], unsaved: float
    ) -> tuple[dict[str, float], bool, bool]:
        """The losses over the whole batch, whether a checkpoint is overdue, and whether to stop."""
        settings = self.settings
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.job.rate(self.step)
        totals: dict[str, Any] = defaultdict(float)
        for number, some in passes.items():
            torch.manual_seed(hash((settings.seed, self.step, number)))
            share = len(some) / settings.batch_size
            with wrapped.no_sync() if number < max(passes) else nullcontext():
                terms = self.trainee.losses(wrapped, some)
                # DDP averages over the workers, whose shares of the batch may differ.
                self.scaler.scale(terms["loss"] * share * self.workers).backward()
            for name, value in terms.items():
                totals[name] += value.detach().float().sum() * share
        names = sorted(totals)
        grown, asked_to_stop = self._look_around()
        flags = [float(grown or unsaved > _CHECKPOINT_SECONDS), float(asked_to_stop)]
        sums = torch.stack([*(totals[n] for n in names), *torch.tensor(flags, device=self.device)])
        torch.distributed.all_reduce(sums)
        *values, overdue, stopping = sums.tolist()
        losses = dict(zip(names, values, strict=True))
        if not math.isfinite(losses["loss"]):
            raise FloatingPointError(
                f"the loss is not finite at step {self.step + 1}: lower train.lr"
            )
        if self.trainee.max_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.trainee.model.parameters(), self.trainee.max_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.step += 1
        return losses, bool(overdue), bool(stopping)

    def _look_around(self) -> tuple[bool, bool]:
        """Whether a node has joined, and whether the driver asks for a stop. Rank 0 looks for all.

        Ray Train takes in a new node by starting every worker again, from the last checkpoint.
        """
        if self.rank or time.monotonic() - self.looked_at < _LOOK_SECONDS:
            return False, False
        before, self.node_count = self.node_count, len(resources.nodes())
        self.looked_at = time.monotonic()
        return self.node_count > before, self.job.stop_request.is_file()

    def _stateful(self) -> dict[str, Any]:
        return {"model": self.trainee.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def _save(self) -> None:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        state["model"] = dict(state["model"])
        with self.job.checkpoint.writing() as file:
            progress = {"step": self.step, "failures": self.failures}
            torch.save(state | progress | {"images": self.job.trained_on.contents}, file)

    def _resume(self) -> None:
        """Rank 0 reads for all, since an overlapping job may replace the file at any moment."""
        data = [None]
        if self.rank == 0 and self.job.checkpoint.is_file():
            data = [self.job.checkpoint.read()]  # type: ignore[list-item]
        torch.distributed.broadcast_object_list(data)
        if data[0] is None:
            return
        state = torch.load(io.BytesIO(data[0]), map_location="cpu", weights_only=True)
        if state.get("images") not in (None, self.job.trained_on.contents):
            return
        for name, part in self._stateful().items():
            if state[name]:
                part.load_state_dict(state[name])
        self.step, self.failures = state["step"], state["failures"]

    def _finish(self, first_step: int) -> None:
        job, digest = self.job, hashlib.sha256()
        for parameter in self.trainee.model.parameters():
            digest.update(parameter.detach().cpu().contiguous().numpy().data)
        digests = gathered(digest.hexdigest()[:16])
        if len(set(digests)) > 1:
            raise InputError("the workers ended with different weights, so none were saved")
        if self.rank == 0:
            failures = job.summary["failures"] | self.failures
            summary = job.summary | self.figures | {"resumed_from": first_step}
            summary |= {"worker_digests": digests, "failed": len(failures), "failures": failures}
            description = model_folder.Description(
                model_folder.FORMAT_VERSION,
                job.fingerprint,
                repr({key: job.config[key] for key in ("model", "test_pipeline")}),
                self.settings.recipe(),
                summary,
                job.trained_on,
                job.history,
                job.classes,
            )
            drawn = pictures(self.trainee, job) if self.settings.is_detector else []
            model_folder.save(job.out, self.trainee.model.state_dict(), description, drawn)
        ray.train.report(self.figures["losses"])
