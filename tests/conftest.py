import matplotlib
import numpy as np
import pytensor
import pytest

matplotlib.use("Agg")
pytensor.config.cxx = ""  # the references use PyTensor's Python linker, or Numba


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def no_pymc_sampler(monkeypatch):
    """Fail if anything is left to `pm.sample`."""
    monkeypatch.setattr("pymc.sample", lambda *args, **kwargs: pytest.fail("pm.sample was called"))
