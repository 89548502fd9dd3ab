"""The posterior in closed form, with no sampling."""

import copy
import html
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_conjugate.closed import marginals, storage
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.joint import joint_draws
from pymc_conjugate.closed.knowledge import Knowledge
from pymc_conjugate.closed.pictures import plot_posterior
from pymc_conjugate.closed.predictive import predictive
from pymc_conjugate.closed.streams import REST, NewData, no_summary
from pymc_conjugate.eliminate import Part, Statistics
from pymc_conjugate.errors import NotConjugateError, explained
from pymc_conjugate.fit.options import Options
from pymc_conjugate.graph import Expr
from pymc_conjugate.pickling import Recipe, remade_by
from pymc_conjugate.plan import describe
from pymc_conjugate.plan.normalising import log_normaliser
from pymc_conjugate.reduce import Cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = {"eti89_lb": 0.055, "median": 0.5, "eti89_ub": 0.945}
_BY_DRAWS = "`post.sample()` gives its draws."


class Posterior:
    """The closed forms of a model and the summaries of its data, made by :func:`posterior`.

    ``post["p"]`` is the marginal of a free variable, or of a Deterministic that is affine in
    Gaussian variables. A `Posterior` never changes, whatever later happens to the model.

    Attributes
    ----------
    plan : Plan
    """

    def __init__(self, known: Knowledge) -> None:
        self._known, self._labels, self._network = known, known.labels, known.plan.network
        self.plan = describe(known.plan)

    def __reduce__(self) -> Recipe:
        return remade_by(Posterior, self._known)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # which never changes

    @cached_property
    def _part_of(self) -> dict[Expr, Part]:
        return {x: part for part in self._known.exact_parts for x in part.eliminated}

    def __getitem__(self, name: str | Variable) -> ClosedForm:
        name, network = getattr(name, "name", name), self._network
        if name in self.plan.reasons and name not in self.plan.exact:
            raise NotConjugateError(
                f"'{name}' has no closed form. {self.plan.reasons[name]} {_BY_DRAWS}"
            )
        if name not in {*self.plan.reasons, *(d.name for d in network.model.deterministics)}:
            raise KeyError(
                f"'{name}' is not a free variable or a Deterministic. "
                f"The exact ones are {list(self.plan.exact)}."
            )
        with explained(f"The marginal of '{name}' has no closed form", _BY_DRAWS):
            form = marginals.marginal(self._part_of, network, name, self._labels)
        return form.made_by(Posterior.__getitem__, self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.plan.exact)

    @cached_property
    def prior(self) -> Posterior:
        """The same closed forms before any data: the priors, and the prior predictives."""
        return Posterior(self._known.without_data())

    def predictive(self, name: str | Variable, data: NewData | None = None) -> ClosedForm:
        """The distribution of one new observation, for each setting of its parameters.

        Observations that share a latent are dependent, so the elements' densities do not
        multiply. :func:`sample_posterior_predictive` draws them jointly.

        Parameters
        ----------
        name : str
            An observed variable.
        data : dict, optional
            New values of ``pm.Data`` containers, such as covariates.
        """
        name = getattr(name, "name", name)
        network = self._network
        summariser = self._known.summariser
        instead = "`sample_posterior_predictive(post.sample(), model)` gives its draws."
        observed = [factor.name for factor in network.observed]
        if f"{name}_observed" in observed:  # PyMC splits a variable whose data have NaNs
            name += "_observed"
        if name not in observed:
            raise KeyError(f"'{name}' is not an observed variable. Those are {observed}.")
        if name not in summariser.exact:
            parents = (v.name for v in network.factors[name].parents)
            why = " ".join(self.plan.reasons[p] for p in parents if p not in self.plan.exact)
            raise NotConjugateError(
                f"The predictive of '{name}' has no closed form. {why} {instead}"
            )
        if data is not None:
            data = copy.deepcopy(dict(next(summariser.batches(data)).items()))
            network = summariser.reader.read(data, [name])[0]
        with explained(f"The predictive of '{name}' has no closed form", instead):
            labels = self._labels if data is None else self._labels.for_new_rows()
            form = predictive(self._part_of, network.factors[name], labels)
        return form.made_by(Posterior.predictive, self, name, data)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data so far."""
        for name in self.plan.sampled:
            why = f"The evidence has no closed form, because of '{name}'. {self.plan.reasons[name]}"
            raise NotConjugateError(why)
        parts, rest = self._known.exact_parts, self._known.seen[REST]
        counted = (f for p in parts for f in p.factors if f.free or self._known.origin != "prior")
        assert isinstance(rest, Statistics)
        marginals = sum(part.log_marginal.value for part in parts)
        return float(log_normaliser(counted) + marginals + rest.log_base)

    def summary(self) -> pd.DataFrame:
        """Each element's mean, standard deviation, median and 89% equal-tailed interval.

        What has no closed form is NaN.
        """
        if not self.plan.exact:
            raise NotConjugateError(
                "No variable has a closed form. Use `az.summary(post.sample())`."
            )
        tables = []
        for name in self:
            shape = self._network.factors[name].value.shape
            elements = self._labels.elements(name, shape)
            table = pd.DataFrame(np.nan, elements, ["mean", "sd", *_LEVELS])
            with suppress(NotConjugateError):
                form = self[name]
                quantiles = {column: partial(form.quantile, q) for column, q in _LEVELS.items()}
                for column, values in ({"mean": form.mean, "sd": form.std} | quantiles).items():
                    table[column] = np.broadcast_to(values().values, shape).ravel()
            tables.append(table)
        return pd.concat(tables)

    def update(self, data: NewData | Iterable[NewData]) -> Posterior:
        """The posterior after more data, at a cost that depends on the new data alone.

        Parameters
        ----------
        data : dict, pandas.DataFrame, iterable of those, or dask.dataframe.DataFrame
            New values of observed variables and ``pm.Data`` containers, by name. A container
            that is not given keeps its first value. Observations that are NaN are skipped.
            Values that have labels are aligned by them. A frame may have other columns, and a
            container that indexes a dim may hold its labels, of which a new one adds a group.

        Returns
        -------
        Posterior

        Raises
        ------
        NotConjugateError
            If the result would not be that of one fit on all the data.
        """
        return Posterior(self._known.updated(data))

    def sample(self, draws: int = 1000, **kwargs: object) -> xr.DataTree:
        """Joint draws given all the data so far, as :func:`sample` returns them.

        What has no closed form is fitted to the summaries, at a cost that does not depend on the
        number of rows. After :meth:`update` the result has no data groups.
        """
        return joint_draws(self._known, Options(draws, kwargs))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the summaries to a file, for :func:`load_posterior`.

        A file that is there already is replaced in one step, or not at all.
        """
        storage.save(self._known, Path(path).resolve())

    def plot(self, var_names: Iterable[str] | None = None, max_panels: int = 12) -> Figure:
        """Each prior against its posterior, and each predictive against the model's data.

        A variable's elements share one axis, which is a forest plot if they are many. The figure
        names any variable that it leaves out.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = {f.name: f.value.value for f in self._network.observed}
        names = (
            [var_names]
            if isinstance(var_names, str)
            else list(var_names or [*self.plan.reasons, *data])
        )
        return plot_posterior(self, data, self._labels, names, max_panels)

    def _line(self, name: str) -> str:
        with suppress(NotConjugateError):
            return f"{name} ~ {self[name]!r}"
        is_exact = name in self.plan.exact
        return (
            f"{name} ~ {'exact draws, but no named marginal' if is_exact else 'draws by `sample`'}"
        )

    def __repr__(self) -> str:
        names = [*self.plan.exact, *self.plan.collapsed, *self.plan.sampled]
        more = [f"... ~ {len(names) - 20} more"] if len(names) > 20 else []
        return "\n".join([*map(self._line, names[:20]), *more])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def posterior(model: pm.Model | None = None) -> Posterior:
    """The closed-form posterior of every variable that has one, ready for more data.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model on the context stack.

    Returns
    -------
    Posterior

    Raises
    ------
    NotConjugateError
        If no variable has one, unless the model is a hierarchy whose data reduce to summaries.

    Examples
    --------
    >>> import pymc as pm, pymc_conjugate as pmc
    >>> with pm.Model():
    ...     p = pm.Beta("p", 2, 2)
    ...     y = pm.Binomial("y", 20, p, observed=14)
    ...     post = pmc.posterior()
    >>> post["p"]
    Beta(alpha=16., beta=8.)
    """
    post = Posterior(known := Knowledge.of(pm.modelcontext(model)))
    reasons = post.plan.reasons
    has_cells = any(isinstance(x, Cells) for x in known.seen.values())
    if not post.plan.exact and not (has_cells and len(reasons) > 1):
        lines = [f"'{name}': {why}" for name, why in list(reasons.items())[:10]]
        lines += [no_summary(*unreduced) for unreduced in known.summariser.unreduced.items()]
        raise NotConjugateError("\n".join(["No variable has a closed-form posterior.", *lines]))
    return post


def load_posterior(path: str | PathLike[str], model: pm.Model | None = None) -> Posterior:
    """Read what :meth:`Posterior.save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
    model : pymc.Model, optional
        The model, built again with the data that it was first built with. By default, the one on
        the context stack.

    Returns
    -------
    Posterior

    Raises
    ------
    InvalidModelError
        If the file is damaged, or is that of another model.
    """
    return Posterior(storage.load(Path(path), pm.modelcontext(model)))
