"""Run a model in JAGS, with its glm module. Debian and conda-forge have the program."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from pymc.backends.arviz import find_observations

from benchmarks.measure import CHAINS, DRAWS, timed


def note(**arrays):
    """Keep data that the model in context was built from, for its version in JAGS."""
    vars(pm.modelcontext(None)).setdefault("noted", {}).update(arrays)


def _as_r(name, values):
    x = np.atleast_1d(np.asarray(values, float))
    numbers = ", ".join(map(str, x.ravel("F"))).replace("nan", "NA")
    return f"{name} <- structure(c({numbers}), .Dim = c({', '.join(map(str, x.shape))}))\n"


def _write(folder, model, text):
    data = find_observations(model) | vars(model).get("noted", {})
    (folder / "model").write_text(f"model {{{text}}}")
    (folder / "data").write_text("".join(_as_r(*item) for item in data.items()))
    monitors = "".join(f"monitor {rv.name}\n" for rv in model.free_RVs)
    for k in range(CHAINS):
        seed = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {k + 1}\n'
        (folder / f"start{k}").write_text(seed)
        (folder / f"run{k}").write_text(
            f'load glm\nmodel in "model"\ndata in "data"\ncompile\nparameters in "start{k}"\n'
            f'initialize\nupdate 1000\n{monitors}update {DRAWS}\ncoda *, stem("out{k}")\n'
        )


def fit(model, text, limit):
    """The seconds and the draws by element, or None if it would take over `limit` seconds.

    Each chain has a process of its own, two at a time, and 1,000 draws of warm-up.
    """
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder = Path(name)
        _write(folder, model, text)

        def chain(k):
            command = ["jags", f"run{k}"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=limit / 2)

        try:
            _, seconds = timed(lambda: list(pool.map(chain, range(CHAINS))))
        except subprocess.TimeoutExpired:
            pool.shutdown(cancel_futures=True)
            return None
        names = [line.split()[0] for line in (folder / "out0index.txt").read_text().splitlines()]
        draws = [np.loadtxt(folder / f"out{k}chain1.txt")[:, 1] for k in range(CHAINS)]
    return seconds, dict(zip(names, np.reshape(draws, (CHAINS, -1, DRAWS)).swapaxes(0, 1)))


def smallest_ess(draws):
    varying = np.stack([x for x in draws.values() if np.ptp(x)], axis=-1)
    return min(
        CHAINS * DRAWS, float(az.ess(az.from_dict({"posterior": {"x": varying}}))["x"].min())
    )
