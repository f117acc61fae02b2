"""Each private call into torch gives what the public way gives, and there are no others."""

import ast
import re

import pytest
import torch
import torchvision

from sos_ray.compute import hardware, internals
from tests.support.tools import ROOT

on_x86 = pytest.mark.skipif(not hardware.has_onednn(torch.device("cpu")), reason="needs x86")


@on_x86
def test_onednns_linear():
    x, weight = torch.randn(2, 7, 16, generator=torch.manual_seed(0))
    bias = torch.randn(7)
    assert torch.allclose(internals.onednn_linear(x, weight, bias), x @ weight.T + bias, atol=1e-5)


@on_x86
def test_the_int8_linear():
    torch.manual_seed(0)
    x, weight, scales = torch.randint(256, (5, 32)), torch.randint(-64, 65, (7, 32)), torch.rand(7)
    packed, zeros = internals.pack_int8(weight.to(torch.int8)), torch.zeros(7, dtype=torch.int64)
    found = internals.int8_linear(x.to(torch.uint8), packed, scales, zeros)
    assert torch.allclose(found, (x - 128) @ weight.T * scales, rtol=1e-5)


def test_roi_aligns_gradient():
    features = torch.randn(1, 2, 9, 9, generator=torch.manual_seed(0), requires_grad=True)
    rois, gradient = torch.tensor([[0, 1.5, 2, 14, 11]]), torch.randn(1, 2, 3, 4)
    torchvision.ops.roi_align(features, rois, (3, 4), 0.5, 2, True).backward(gradient)
    found = internals.roi_align_backward(gradient, rois, 0.5, 3, 4, *features.shape, 2, True)
    assert torch.allclose(found, features.grad)


def test_private_names_of_others_stand_in_the_internals_modules_alone():
    private = re.compile(r"(?<!self)(?<!cls)(?<!os)\._[a-zA-Z]|torch\.ops\.|import _[a-z]|unittest")
    found = [
        f"{file.name}: {ast.unparse(node)}"
        for file in (ROOT / "sos_ray").rglob("*.py")
        if file.name != "internals.py"
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom)
        and private.search(ast.unparse(node).replace("__future__", ""))
        and getattr(node, "attr", "") not in ("_fields", "_replace")  # public, of named tuples
    ]
    assert found == []
