from pathlib import Path

import pytest
import torch

from sos_ray.compute import hardware

CPU = torch.device("cpu")
FEATURES = "amx_bf16", "avx512_bf16", "avx512_vnni", "sse4a"

pytestmark = pytest.mark.skipif(not hardware.has_onednn(CPU), reason="needs x86")


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_the_processors_features_are_those_that_linux_lists():
    flags = Path("/proc/cpuinfo").read_text().split()
    assert all(torch.cpu.get_capabilities()[name] == (name in flags) for name in FEATURES)


@pytest.mark.parametrize(
    ("features", "precision"),
    [
        pytest.param({"sse4a"}, "fp32", id="Zen 3"),
        pytest.param({"sse4a", "avx512_bf16"}, "bf16", id="Zen 5"),
        pytest.param({"avx512_bf16"}, "fp32", id="Xeon with its AMX hidden"),
        pytest.param({"avx512_bf16", "amx_bf16"}, "bf16", id="Xeon with AMX"),
    ],
)
def test_a_processor_takes_bf16_only_where_that_is_faster(features, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {n: n in features for n in FEATURES})
    assert hardware.half_precision(CPU) == precision
