"""Integrate the conjugate variables out for any PyMC sampler, and put them back afterwards."""

from collections.abc import Iterable, Sequence

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_conjugate.plan import collapsing_plan, describe
from pymc_conjugate.results import belonging
from pymc_conjugate.results.collapsed_model import collapsed_model
from pymc_conjugate.results.complete import complete, stored_names
from pymc_conjugate.results.densities import stored_draws
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels, as_tree, groups_of, shape_of
from pymc_conjugate.workers import Workers, default_cores, stream


def collapse(model: pm.Model | None = None, *, keep: str | Iterable[str] = ()) -> pm.Model:
    """Integrate out the conjugate variables.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model on the context stack. It is not changed.
    keep : sequence of str
        Variables to leave in the model.

    Returns
    -------
    pymc.Model
        A model of the other variables, whose log density is their marginal, constants included.
        The data are fixed in it: after ``pm.set_data``, collapse again.
    """
    plan = collapsing_plan(model, keep)
    collapsed = collapsed_model(plan, plan.parts, deterministics=True)
    pm.Data(belonging.CHECKSUM, np.array(belonging.data_checksum(plan.model)), model=collapsed)
    return collapsed


def recover(
    idata: xr.DataTree,
    model: pm.Model | None = None,
    *,
    keep: str | Iterable[str] = (),
    var_names: Sequence[str] | None = None,
    random_seed: RandomGenerator = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw the variables that :func:`collapse` integrated out, for each draw of the others.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of the collapsed model. It is not changed.
    model : pymc.Model, optional
        The original model. By default, the one on the context stack.
    keep : sequence of str
        As given to :func:`collapse`.
    var_names, random_seed, cores, progressbar
        As for :func:`pymc.sample`.

    Returns
    -------
    xarray.DataTree
        `idata` with every free variable and Deterministic, and the original model's data.
    """
    belonging.require_same_model(idata, pm.modelcontext(model))
    plan = collapsing_plan(model, keep)
    belonging.require_same_posterior(idata, plan)
    old = idata["posterior"].to_dataset()
    given = stored_draws(old, plan.sampled)
    names = stored_names(plan.model, var_names)
    shape = shape_of(old)
    with Workers(cores or default_cores(), progressbar) as workers:
        arrays = complete(plan, given, names, shape, workers, stream(random_seed, "recover"))
    labels = Labels(plan.model)
    attrs = old.attrs | labels.posterior_attrs(describe(plan).to_json())
    posterior = labels.dataset(arrays, attrs=attrs)
    numbers = {dim: old[dim].values[: posterior.sizes[dim]] for dim in SAMPLE_DIMS}
    posterior = posterior.assign_coords(numbers)
    stored = groups_of(idata).items()
    groups = {name: group for name, group in stored if belonging.CHECKSUM not in group}
    return as_tree(groups | {"posterior": posterior} | labels.data_groups())
