import logging

import matplotlib
import numpy as np
import pytensor
import pytest

from pymc_conjugate.errors import Declined

matplotlib.use("Agg")
pytensor.config.cxx = ""  # the references use PyTensor's Python linker, or Numba


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    """The library leaves a model to PyMC if it fails on it, which must not hide a fault here."""
    caplog.set_level(logging.DEBUG, "pymc.conjugate")
    yield
    errors = [record.exc_info[1] for record in caplog.get_records("call") if record.exc_info]
    for error in errors:
        if not isinstance(error, Declined):
            raise error


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def no_pymc_sampler(monkeypatch):
    """Fail if anything is left to `pm.sample`."""
    monkeypatch.setattr("pymc.sample", lambda *args, **kwargs: pytest.fail("pm.sample was called"))
