"""What `pm.sample` refuses, returns and leaves alone, and the advice of `explain`."""

import gc
import threading

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_conjugate as pmc
from pymc_conjugate.workers import collector_paused
from tests.test_sampling import counts

SMALL = {"draws": 5, "tune": 5, "chains": 1, "cores": 1, "quiet": True}


def hierarchy():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", 0, pm.HalfNormal("tau")), observed=1.0)
    return model


@pytest.mark.parametrize(
    "keywords",
    [
        {"initvals": {"typo": 1.0}},
        {"initvals": {"tau": -1.0}},
        {"initvals": {"z": np.nan}},
        {"initvals": {"z": [1.0, 2.0]}},
        {"idata_kwargs": {"log_likelihood": ["typo"]}},
        {"init": "typo"},
        {"backend": "typo"},
        {"blas_cores": "typo"},
        {"mp_ctx": "typo"},
        {"nuts": {"target_accept": 0.9}, "target_accept": 0.9},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_pymc_refuses(keywords):
    keywords = SMALL | keywords | {"model": hierarchy()}
    keywords |= {} if "backend" in keywords else {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    with pytest.raises(Exception) as theirs:
        pm.sample(**keywords)
    with pytest.raises(theirs.type):
        pmc.sample(**keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"initvals": {"tau": 2.0, "z": "prior"}},
        {"initvals": [{"tau_log__": -3.0}]},
        {"init": "adapt_diag", "target_accept": 0.9, "nuts": {"max_treedepth": 12}},
        {"backend": "numba", "blas_cores": None, "mp_ctx": "spawn", "progressbar": "split+stats"},
    ],
    ids=str,
)
def test_what_it_accepts_stays_fast(keywords, no_pymc_sampler):
    assert "z" in pmc.sample(model=hierarchy(), **SMALL | keywords)["posterior"]


def test_exact_fits_have_a_warmup_if_asked():
    idata = pmc.sample(model=counts(), **SMALL, discard_tuned_samples=False)
    assert idata["warmup_posterior"]["rate"].shape == idata["posterior"]["rate"].shape
    assert not idata["warmup_sample_stats"]["diverging"].any()


def test_uses_that_overlap_on_threads():
    original, steps = pm.sample, [threading.Event() for _ in range(2)]

    def second():
        with pmc.accelerate(), collector_paused():
            steps[0].set()
            steps[1].wait()

    thread = threading.Thread(target=second)
    with pmc.accelerate(), collector_paused():
        thread.start()
        steps[0].wait()
    still_accelerated = pm.sample is not original
    steps[1].set()
    thread.join()
    assert still_accelerated and pm.sample is original and gc.isenabled()


Y = np.array([0.3, -1.2, 0.8])
ADVICE = {
    "half-normal": (lambda: pm.Normal("y", 0, pm.HalfNormal("x"), observed=Y), True),
    "gamma on sigma": (lambda: pm.Normal("y", 0, 2 * pm.Gamma("x", 2, 1), observed=Y), True),
    "added noise": (lambda: pm.Normal("y", 0, 1 + pm.HalfNormal("x"), observed=Y), False),
    "two powers": (
        lambda: pm.Normal("y", 0, pm.Gamma("x", 2, 1) ** np.arange(1, 4), observed=Y),
        False,
    ),
    "robust": (lambda: pm.StudentT("y", 3, pm.Normal("x") * Y, observed=Y), True),
    "robust and curved": (lambda: pm.StudentT("y", 3, pt.tanh(pm.Normal("x")), observed=Y), False),
    "covariance": (lambda: pm.MvNormal("y", 0, pm.Wishart("x", 5, np.eye(3)), observed=Y), True),
}


@pytest.mark.parametrize("name", ADVICE)
def test_advice_is_given_only_if_it_works(name):
    build, works = ADVICE[name]
    with pm.Model():
        build()
        assert ("would be conjugate" in pmc.explain().reasons["x"]) == works
