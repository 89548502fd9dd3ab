"""`sample`, in place of `pm.sample`."""

from collections.abc import Iterable

import pymc as pm
import xarray as xr

from pymc_conjugate.fit.attempt import fit_model
from pymc_conjugate.fit.options import Options


def sample(
    draws: int = 1000,
    *,
    model: pm.Model | None = None,
    keep: str | Iterable[str] = (),
    **kwargs: object,
) -> xr.DataTree:
    """Draw from the posterior, solving in closed form whatever is conjugate.

    With nothing to solve and no faster sampler, this is :func:`pymc.sample`, draw for draw.

    Parameters
    ----------
    draws : int
        The number of draws in each chain.
    model : pymc.Model, optional
        By default, the model on the context stack. It is not changed.
    keep : sequence of str
        Variables that must be left to MCMC.
    **kwargs
        Any keyword of :func:`pymc.sample`. Those that choose or tune a step method, such as
        ``nuts_sampler``, apply to the variables that PyMC samples.

    Returns
    -------
    xarray.DataTree
        What :func:`pymc.sample` returns. The posterior's ``conjugate_plan`` attribute holds the
        plan as JSON.

    Raises
    ------
    InvalidModelError
        If the data or priors define no posterior.

    Examples
    --------
    >>> import pymc as pm, pymc_conjugate as pmc
    >>> with pm.Model():
    ...     p = pm.Beta("p", 2, 2)
    ...     y = pm.Binomial("y", 20, p, observed=14)
    ...     idata = pmc.sample(quiet=True)
    """
    return fit_model(pm.modelcontext(model), Options(draws, kwargs), keep)
