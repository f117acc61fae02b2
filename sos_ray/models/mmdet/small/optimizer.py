"""Muon (Jordan et al., 2024) for the inner layers, and AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_NARROWEST = 16  # a layer with fewer outputs is a head's last


def _orthogonalised(update: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton and Schulz's iteration."""
    is_tall = update.shape[0] > update.shape[1]
    x = update.T if is_tall else update
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


class Muon(torch.optim.AdamW):
    """torch's own `Muon` takes no convolutions, and needs a second optimizer for the rest."""

    def __init__(self, model: nn.Module, lr: float, weight_decay: float, in_bf16: bool) -> None:
        inner, rest = list[Tensor](), list[Tensor]()
        for name, each in model.named_parameters():
            is_inner = each.dim() > 1 and len(each) >= _NARROWEST and "fc_cls" not in name
            if each.requires_grad:
                (inner if is_inner else rest).append(each)
        groups: list[dict[str, Any]] = [
            {"params": inner, "weight_decay": weight_decay},
            {"params": rest},
        ]
        super().__init__(groups, lr, betas=(0.9, 0.99), weight_decay=0, foreach=True)
        self.dtype = torch.bfloat16 if in_bf16 else torch.float32

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Without AdamW's own, which expects a step count beside every parameter."""
        torch.optim.Optimizer.__setstate__(self, state)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for weight in (each for each in group["params"] if each.grad is not None):
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = _orthogonalised(
                weight.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self.dtype)
            )
            # As large as AdamW's steps are, so that one learning rate serves both.
            size = group["lr"] * 0.2 * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=size)
            weight.grad = None  # AdamW passes over it
        return super().step(closure)
