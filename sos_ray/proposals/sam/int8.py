"""Linear layers in 8-bit integers on oneDNN, for x86 processors."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from PIL import Image
from segment_anything.modeling import ImageEncoderViT
from torch import Tensor, nn

from sos_ray.compute import hardware, internals
from sos_ray.proposals.sam.encoder import encode


class Int8Linear(nn.Module):
    """`linear` with one scale for each token and one for each output channel.

    `statistics` is (2, inputs): each input channel's mean, and its largest distance from that mean.
    The mean moves into the bias, and half of each channel's spread (in the logarithm) moves into
    the weights, so that a few large channels do not use up a token's 8 bits.
    """

    def __init__(self, linear: nn.Linear, statistics: Tensor) -> None:
        super().__init__()
        mean, spread = statistics
        weight = linear.weight
        smooth = (spread.clamp_min(1e-4) / _peaks(weight, 0).clamp_min(1e-4)).sqrt()
        self.gain, self.shift = 1 / smooth, -mean / smooth
        self.bias = linear.bias.data
        self.offset = linear.bias + weight @ mean
        weight = weight * smooth
        # Without VNNI, two u8 x s8 products are added in 16 bits, which larger weights saturate.
        largest = 127 if torch.cpu.get_capabilities()["avx512_vnni"] else 64
        self.scales = _peaks(weight, 1).clamp_min(1e-12) / largest
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        integers = weight.div_(self.scales[:, None]).round_().to(torch.int8)
        self.packed = internals.pack_int8(integers)
        self.middle = torch.tensor(128.5)  # the zero point, and a half: the cast truncates

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.addcmul(self.shift, x.flatten(0, -2), self.gain)
        step = _peaks(tokens, 1)[:, None].clamp_min_(1e-12) / 127
        integers = torch.addcmul(self.middle, tokens, 1 / step, out=tokens).to(torch.uint8)
        sums = internals.int8_linear(integers, self.packed, self.scales, self.zeros)
        return torch.addcmul(self.offset, sums, step, out=sums).unflatten(0, x.shape[:-1])


def _peaks(x: Tensor, axis: int) -> Tensor:
    """The largest magnitudes, without a copy of `x`."""
    return torch.maximum(x.amax(axis), -x.amin(axis))


def _linears(encoder: ImageEncoderViT) -> dict[str, nn.Linear]:
    return {name: m for name, m in encoder.named_modules() if isinstance(m, nn.Linear)}


def calibration_picture() -> np.ndarray:
    """(768, 1024, 3) uint8: three of scikit-image's photographs, side by side."""
    from skimage import data

    canvas = Image.new("RGB", (1024, 768))
    canvas.paste(Image.fromarray(data.astronaut()).resize((512, 768)), (0, 0))
    canvas.paste(Image.fromarray(data.coffee()).resize((512, 384)), (512, 0))
    canvas.paste(Image.fromarray(data.chelsea()).resize((512, 384)), (512, 384))
    return np.array(canvas)


def measure(encoder: ImageEncoderViT, pixels: Tensor) -> dict[str, Tensor]:
    """Each linear layer's `statistics`, from one float32 pass over `pixels`."""
    statistics = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0].flatten(0, -2)
        mean = tokens.mean(0)
        spread = torch.maximum(tokens.amax(0) - mean, mean - tokens.amin(0))
        statistics[name] = torch.stack([mean, spread])

    with ExitStack() as hooks:
        for name, linear in _linears(encoder).items():
            hooks.enter_context(linear.register_forward_pre_hook(partial(record, name)))
        encode(encoder, pixels)
    return statistics


def to_int8(encoder: ImageEncoderViT, statistics: dict[str, Tensor]) -> None:
    """Replace the encoder's linear layers."""
    linears = _linears(encoder)
    with ThreadPoolExecutor(min(4, torch.get_num_threads())) as threads:  # packing uses one core
        made = threads.map(Int8Linear, linears.values(), map(statistics.get, linears))
        for name, layer in zip(linears, made, strict=True):
            encoder.set_submodule(name, layer)
    if hardware.has_bf16(torch.device("cpu")):
        for block in encoder.blocks:
            block.attn.to(torch.bfloat16)  # of its parameters, just the position tables are left
