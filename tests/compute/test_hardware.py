from concurrent.futures import ThreadPoolExecutor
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


def test_torchs_threads_flush_subnormal_numbers_if_the_thread_that_starts_them_does():
    """The training loop counts on it. Ray Train gives that loop a thread of its own."""
    tiny = torch.full((512, 512), 1e-21)

    def product(flush):
        torch.set_flush_denormal(flush)
        return tiny @ tiny

    with ThreadPoolExecutor(1) as plain, ThreadPoolExecutor(1) as flushing:
        assert plain.submit(product, False).result().all()
        assert not flushing.submit(product, True).result().any()
