"""Measure this machine, and write the fitted numbers into `pymc_conjugate/costs.py`.

Each stage is fitted in a new process, in the units that the earlier ones have written.
"""

import re
import sys
import textwrap
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import optimize, sparse

import pymc_conjugate as pmc
from benchmarks import models, solvers
from benchmarks.measure import CHAINS, DRAWS, in_new_process, nanoseconds, settings, timed
from pymc_conjugate import costs
from pymc_conjugate.gaussian.columns import Columns
from pymc_conjugate.gaussian.dense import Dense
from pymc_conjugate.gaussian.gram import Summands
from pymc_conjugate.gaussian.rounds import Rounds
from pymc_conjugate.graph import ops
from pymc_conjugate.infer.mixture import Component, Proposal
from pymc_conjugate.infer.target import Target
from pymc_conjugate.plan.methods import Nuts
from pymc_conjugate.plan.planner import collapsing_plan, make_plan

RNG, BATCH = np.random.default_rng(0), costs.BATCH_ELEMENTS
NUTS_CASES = [
    models.regression,
    partial(models.regression, 20_000, 20),
    models.uneven_noise,
    partial(models.uneven_noise, 5000, 100),
    partial(models.noise_by_group, 8, 10_000),
    partial(models.varying_slopes, 20_000, 1000, uneven=True),
    partial(models.wide_regression, 50, 1000),
    models.conversions,
    models.sleep_study,
    models.exam_scores,
    partial(models.varying_slopes, 5000, 1000),
    partial(models.crossed, 5000, 500),
    models.random_walk,
    partial(models.grid_map, 20),
]


def fitted(names, features, times):
    """Coefficients that are not negative, by least squares on the relative errors."""
    relative = np.array(features, float) / np.array(times)[:, None]
    scales = relative.max(axis=0)
    coefficients = optimize.nnls(relative / scales, np.ones(len(times)))[0] / scales
    ratios = relative @ coefficients
    print(f"{names}: estimates are {ratios.min():.2f} to {ratios.max():.2f} of the measurements")
    return dict(zip(names.split(), coefficients))


def expressions():
    x, y, z, w = np.sort(RNG.uniform(0.1, 0.9, (4, BATCH)), axis=0)
    square, order = x.reshape(512, -1), RNG.permutation(512)
    plain = [(np.add, x, y), (np.divide, x, y), (np.where, x > 0.2, x, y), (square.take, order, 1)]
    found = {"PASS": np.mean([nanoseconds(*call) for call in plain]) / BATCH}
    matrix = sparse.random_array((5000, 5000), density=1e-3, format="csr", rng=RNG)
    found["SPARSE_ENTRY"] = nanoseconds(matrix.dot, np.ones((5000, 40))) / matrix.nnz / 40
    found["PRODUCT"] = nanoseconds(np.matmul, square[:50], square) / 50 / BATCH
    draws = [RNG.standard_normal, partial(RNG.gamma, 3, 1)]
    found["DRAW"] = np.mean([nanoseconds(draw, BATCH) for draw in draws]) / BATCH
    found["FUNCTIONS"] = functions = {}
    for function in ops.BY_FUNCTION:
        for count in range(1, 5):
            with suppress(TypeError, ValueError):
                arguments = [a[:8192] for a in (x, y, z, w)[:count]]
                if (each := nanoseconds(function, *arguments) / 8192) > 2.5 * found["PASS"]:
                    functions[function.__name__] = round(each)
                break
    return found


def pytensor_graphs():
    a = pt.dscalar()
    path = pytensor.scan(lambda u: u + a * u * u, outputs_info=a, n_steps=500, return_updates=False)
    python = pytensor.compile.mode.Mode("py", None)
    call, slow, fast = (
        nanoseconds(pytensor.function([a], output, mode), 1e-3)
        for output, mode in ((a + 1, python), (path, python), (path, None))
    )
    return {"PYTENSOR_CALL": call, "PYTENSOR_STEP": slow / 500 / 5, "COMPILED_SPEED": slow / fast}


def dense_algebra():
    sizes, times = np.array([2, 5, 15, 50, 150, 500, 1500]), []
    for size in sizes:
        i, j = np.tril_indices(size + 1)
        entries = Summands(i, j, 1.0 + (i == j), 0 * i, 1).collected(np.arange(size + 1))
        dense, count = Dense(entries, np.arange(size), np.zeros(size, int), 1), 1 + BATCH // size**2
        times.append(nanoseconds(dense.factorise, np.ones((1, count))) / count)
    found = fitted("DENSE_CALL DENSE_ENTRY DENSE_CUBE", sizes[:, None] ** [0, 2, 3], times)
    shapes = [(100, 5), (2000, 10), (300, 100), (3000, 300)]
    times = [nanoseconds(np.linalg.qr, RNG.normal(size=(4, *shape))) / 4 for shape in shapes]
    return found | fitted("QR_ENTRY QR_CUBE", [(m * n, m * n * n) for m, n in shapes], times)


def _load_kernels():
    problem, gram = solvers.gram_of(models.sleep_study())
    basis = gram.basis(problem.reference[:, None])
    return 1e9 * timed(lambda: Columns(gram.summands, problem, np.inf).factorise(basis))[1]


def sparse_algebra():
    grams = [solvers.gram_of(build()) for build in solvers.CASES.values()]
    rounds, planning, times, _ = zip(*(solvers.measured(Rounds, *gram) for gram in grams))
    shares = [(t - r.tail.cost) / (r.cost - r.tail.cost) for r, t in zip(rounds, times)]
    found = {"ROUND_ENTRY": costs.ROUND_ENTRY * np.median(shares)}
    updates = [sum((np.bincount(s.owner) ** 2).sum() / 2 for s in r.rounds) for r in rounds]
    features = [(1 + len(r.rounds), count) for r, count in zip(rounds, updates)]
    found |= fitted("PLAN_ROUND PLAN_UPDATE", features, planning)
    columns, _, times, _ = zip(*(solvers.measured(Columns, *gram) for gram in grams))
    features = [(c.updates, len(g.summands.i)) for c, (_, g) in zip(columns, grams)]
    found |= fitted("KERNEL_UPDATE KERNEL_SUMMAND", features, times)
    return found | {"KERNEL_LOAD": in_new_process(_load_kernels)}


def _fit(sample, model):
    """The result, nanoseconds on one core, and the smallest effective size."""
    idata, seconds = timed(sample, DRAWS, **settings(model) | {"cores": 1})
    ess = az.ess(idata, var_names=[rv.name for rv in model.free_RVs]).to_dataset()
    return idata, 1e9 * seconds, min(CHAINS * DRAWS, *(float(x.min()) for x in ess.values()))


def own_samplers():
    dimensions, counts, shares = np.array([2, 3, 5, 8, 12, 16]), [], []
    for dimension in dimensions:
        spy = mock.patch.object(Target, "as_traced", autospec=True, side_effect=Target.as_traced)
        with spy as calls, mock.patch.multiple(costs, CHEAP=1.0, NUTS_START=1e15):  # as if slow
            ess = _fit(pmc.sample, models.noise_by_group(int(dimension) - 1, 400))[2]
        shares.append(ess / CHAINS / DRAWS)
        # Each draw of the latents takes a factorisation and a solve.
        counts.append(sum(len(call.args[1]) for call in calls.mock_calls) + 2 * CHAINS * DRAWS)
    found = fitted("EVALUATIONS EVALUATIONS_BY_PAIR", dimensions[:, None] ** [0, 2], counts)
    proposal = Proposal.of([Component(1.0, np.zeros(4), np.eye(4), 5.0)] * 4)
    each = nanoseconds(lambda: proposal.log_density(proposal.draw(RNG, 4000)[0])) / 4000
    features, times = [], []
    for rows in (8000, 20_000, 100_000):
        model = models.crossed(rows, rows // 10)
        sweeps = make_plan(model).parts[0].blocks[0].gaussian.sweeps
        features.append((2 * CHAINS * sweeps.cost, len(sweeps.subsets)))
        times.append(_fit(pmc.sample, model)[1])
    gibbs = fitted("GIBBS_SWEEPS GIBBS_STEP", features, times)
    gibbs["GIBBS_STEP"] /= gibbs["GIBBS_SWEEPS"]
    return found | gibbs | {"PROPOSAL": each / 6, "EFFECTIVE_SHARE": np.median(shares)}


def _start(model):
    """Of a second call, which is the one that is hardest to beat."""
    return 1e9 * min(timed(pm.sample, 5, tune=5, **settings(model))[1] for _ in range(2))


def nuts():
    rows = []
    for build in NUTS_CASES:
        start, estimate = _start(model := build()), Nuts(collapsing_plan(model).parts[0])
        idata, time, ess = _fit(partial(pm.sample, discard_tuned_samples=False), model)
        steps = sum(int(idata[g]["n_steps"].sum()) for g in ("sample_stats", "warmup_sample_stats"))
        each = 1e9 * idata["posterior"].attrs["sampling_time"] / steps
        density = estimate.density
        kind = estimate.hard + estimate.is_field
        rows.append((kind, start, steps, ess, each, 1, density.cost, density.data_size))
        print(*(f"{x:.3g}" for x in (*rows[-1], time)), flush=True)
    hard, starts, steps, ess, each = np.array(rows).T[:5]
    found = fitted("NUTS_STEP NUTS_GRADIENT NUTS_DATUM", np.array(rows)[:, 5:], each)
    by_round = []
    for model in (models.exam_scores(), models.random_walk(), models.varying_slopes()):
        graph = collapsing_plan(model).parts[0].blocks[0].in_graph()
        by_round.append((_start(pmc.collapse(model)) - _start(model)) / (graph.rounds + 3))
    effort = steps * CHAINS * DRAWS / ess / np.median(steps[hard == 1])
    return found | {
        "FIELD_MIXING": effort[hard == 2].min(),
        "NUTS_START": starts.min(),
        "NUTS_START_BY_ROUND": np.median(by_round),
        "EASY_GRADIENTS": steps[hard == 0].min(),
        "HARD_GRADIENTS": np.median(steps[hard == 1]),
        "HARD_MIXING": np.median(CHAINS * DRAWS / ess[hard == 1]),
    }


def write(numbers):
    path = Path(costs.__file__)
    text = path.read_text()
    for name, value in numbers.items():
        if isinstance(value, dict):
            items = " ".join(f'"{key}":{each},' for key, each in sorted(value.items()))
            lines = textwrap.indent(textwrap.fill(items, 88), "    ").replace(":", ": ")
            old, new = r"\{[^}]*\}", f"{{\n{lines}\n}}"
        else:
            old, new = r"\S+", f"{value:.2g}".replace("e+0", "e").replace("e+", "e")
        text, count = re.subn(rf"(?m)^{name} = {old}", f"{name} = {new}", text)
        assert count == 1, name
    path.write_text(text)


STAGES = [expressions, pytensor_graphs, dense_algebra, sparse_algebra, own_samplers, nuts]

if __name__ == "__main__":
    for stage in STAGES:
        if stage.__name__ in sys.argv or not sys.argv[1:]:
            write(in_new_process(stage))
