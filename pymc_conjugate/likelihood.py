"""The pointwise log likelihood in batches, with nothing compiled."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.stats import log_density

from pymc_conjugate.errors import Declined
from pymc_conjugate.predict.graphs import computed_at, or_else
from pymc_conjugate.read import without_xtensors
from pymc_conjugate.read.bambi import AnyModel, pymc_model
from pymc_conjugate.results.bambi import as_sampled
from pymc_conjugate.results.filling import all_finished
from pymc_conjugate.results.tree import SAMPLE_DIMS, Labels
from pymc_conjugate.workers import Workers, collector_paused, default_cores


def _in_batches(
    posterior: xr.Dataset, model: pm.Model, var_names: Sequence[str] | None, progressbar: bool
) -> xr.Dataset:
    plain = remove_value_transforms(without_xtensors(model))
    observed = {rv.name: rv for rv in plain.observed_RVs}
    wanted = [observed[name] for name in (observed if var_names is None else var_names)]
    if not wanted or not posterior.sizes["draw"]:
        raise Declined("nothing is asked for")
    outputs = {rv.name: logp for rv, logp in zip(wanted, plain.logp(wanted, sum=False))}
    with Workers(default_cores(), progressbar) as workers:
        rng = np.random.default_rng()  # which only a Minibatch would use
        arrays = computed_at(outputs, plain.value_vars, posterior, model.check_bounds, workers, rng)
    labels = Labels(model).updated({dim: posterior[dim].values for dim in SAMPLE_DIMS}, None)
    return labels.dataset(all_finished(arrays, posterior.sizes["draw"]), skip_event_dims=True)


@collector_paused()
def compute_log_likelihood(
    idata: xr.DataTree,
    *,
    var_names: Sequence[str] | None = None,
    extend_inferencedata: bool = True,
    model: AnyModel | None = None,
    sample_dims: Sequence[str] = SAMPLE_DIMS,
    progressbar: bool = True,
    backend: str | None = None,
    compile_kwargs: dict[str, object] | None = None,
) -> xr.DataTree | xr.Dataset:
    """As :func:`pymc.compute_log_likelihood`, without the wait for a compiler.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of the model, by any sampler.
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack.
    var_names, extend_inferencedata, progressbar
        As in PyMC.
    sample_dims, backend, compile_kwargs
        Any but the defaults leave the work to PyMC.

    Returns
    -------
    xarray.DataTree or xarray.Dataset
        `idata` with a ``log_likelihood`` group, or if it is not to be extended, that group.
    """
    fitted, model = as_sampled(idata, model), pymc_model(model)
    by_pymc = partial(
        log_density.compute_log_likelihood, fitted, var_names=var_names, extend_inferencedata=False,
        model=model, sample_dims=sample_dims, progressbar=progressbar, backend=backend,
        compile_kwargs=compile_kwargs,
    )  # fmt: skip

    def quickly() -> xr.Dataset:
        if backend or compile_kwargs or tuple(sample_dims) != SAMPLE_DIMS:
            raise Declined("a keyword asks for PyMC's own loop")
        return _in_batches(fitted.children["posterior"].to_dataset(), model, var_names, progressbar)

    group = or_else(quickly, by_pymc)
    if not extend_inferencedata:
        return group
    idata["log_likelihood"] = group
    return idata
