import subprocess

import pytest

from effdim.models.device import unused_gpu_warning


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A simulated one, on which torch finds no CUDA device."""

    def simulate(listing=b"GPU 0: NVIDIA A100\n", cuda=None, error=""):
        def nvidia_smi(command, **options):
            if listing is None:
                raise FileNotFoundError(command[0])
            return subprocess.CompletedProcess(command, 0, listing)

        def start_cuda():
            raise RuntimeError(error)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr("effdim.models.device.Path", lambda _: tmp_path)  # for /dev
        monkeypatch.setattr("subprocess.run", nvidia_smi)
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setattr("torch.cuda.init", start_cuda)
        monkeypatch.setattr("torch.version.cuda", cuda)

    return simulate


def test_the_cause_of_an_unused_gpu_is_named(machine):
    machine()
    assert "built without CUDA. Install a CUDA build" in unused_gpu_warning("auto")
    machine(cuda="13.0", error="The NVIDIA driver is too old (found version 12040). Please update")
    assert "13.0, cannot use it (The NVIDIA driver is too old" in unused_gpu_warning("auto")
    assert "Update the driver" in unused_gpu_warning("auto")
    machine(cuda="13.0", error="No CUDA GPUs are available")
    assert "Check CUDA_VISIBLE_DEVICES" in unused_gpu_warning("auto")


def test_a_run_warns_of_it_and_records_it(machine, measure):
    machine()
    with pytest.warns(UserWarning, match="takes the CPU, although an NVIDIA device is present"):
        result = measure(control="none")
    assert any("built without CUDA" in each for each in result.info["warnings"])
    assert not any("NVIDIA" in each for each in measure(device="cpu").info["warnings"])


@pytest.mark.parametrize("listing", [None, b"No devices found.\n"])
def test_no_warning_without_a_device(machine, listing):
    machine(listing)
    assert unused_gpu_warning("auto") is None


def test_no_warning_where_the_cpu_is_meant_or_the_gpu_is_used(machine, monkeypatch):
    machine()
    assert unused_gpu_warning("cpu") is None
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert unused_gpu_warning("auto") is None
    machine()
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert unused_gpu_warning("auto") is None
