"""The posterior in closed form, with no sampling."""

import html
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_conjugate.closed import marginals
from pymc_conjugate.closed.distribution import ClosedForm
from pymc_conjugate.closed.pictures import plot_posterior
from pymc_conjugate.closed.predictive import predictive
from pymc_conjugate.closed.streams import NewData, Summaries, Summariser, added, holding
from pymc_conjugate.eliminate import Part, Statistics
from pymc_conjugate.errors import NotConjugateError, explained
from pymc_conjugate.fit.options import Options
from pymc_conjugate.fit.run import Fit
from pymc_conjugate.graph import Expr
from pymc_conjugate.plan import FitPlan, Purpose, Request, collapsing_plan, describe, make_plan
from pymc_conjugate.plan.normalising import log_normaliser
from pymc_conjugate.read import Network, snapshot
from pymc_conjugate.results.tree import CHECKSUMS, Labels, as_tree, groups_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = {"eti89_lb": 0.055, "median": 0.5, "eti89_ub": 0.945}
type Origin = Literal["model", "update", "prior"]  # which data a Posterior has seen


class Posterior:
    """The closed forms of a model, made by :func:`posterior`.

    ``post["p"]`` is the marginal of a free variable, or of a Deterministic that is affine in
    Gaussian variables. A `Posterior` never changes, whatever later happens to the model.

    Attributes
    ----------
    plan : Plan
    """

    def __init__(
        self, plan: FitPlan, summariser: Summariser, seen: Summaries, labels: Labels, origin: Origin
    ) -> None:
        self._fit_plan, self._summariser, self._seen = plan, summariser, seen
        self._labels, self._origin, self._network = labels, origin, plan.network
        self.plan = describe(plan)

    def __reduce__(self) -> tuple[Callable[..., Posterior], tuple[object, ...]]:
        return _restored, (self._summariser, self._seen, self._labels, self._origin)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # which never changes

    @cached_property
    def _parts(self) -> list[Part]:
        return holding(self._fit_plan.exact_parts, self._seen)

    @cached_property
    def _part_of(self) -> dict[Expr, Part]:
        return {x: part for part in self._parts for x in part.eliminated}

    def _given(self, seen: Summaries, origin: Origin) -> Posterior:
        return Posterior(self._fit_plan, self._summariser, seen, self._labels, origin)

    def __getitem__(self, name: str | Variable) -> ClosedForm:
        name, network = getattr(name, "name", name), self._network
        if name in self.plan.reasons and name not in self.plan.exact:
            raise NotConjugateError(f"'{name}' has no closed form. {self.plan.reasons[name]}")
        if name not in {*self.plan.reasons, *(d.name for d in network.model.deterministics)}:
            raise KeyError(
                f"'{name}' is not a free variable or a Deterministic. "
                f"The exact ones are {list(self.plan.exact)}."
            )
        with explained(f"The marginal of '{name}' has no closed form"):
            return marginals.marginal(self._part_of, network, name, self._labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.plan.exact)

    @cached_property
    def prior(self) -> Posterior:
        """The same closed forms before any data: the priors, and the prior predictives."""
        return self._given({i: summary.emptied() for i, summary in self._seen.items()}, "prior")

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
        name, network, reader = getattr(name, "name", name), self._network, self._summariser.reader
        observed = [factor.name for factor in network.observed]
        if f"{name}_observed" in observed:  # PyMC splits a variable whose data have NaNs
            name += "_observed"
        if name not in observed:
            raise KeyError(f"'{name}' is not an observed variable. Those are {observed}.")
        if name not in reader.names:
            parents = (v.name for v in network.factors[name].parents)
            why = " ".join(self.plan.reasons[p] for p in parents if p not in self.plan.exact)
            raise NotConjugateError(f"The predictive of '{name}' has no closed form. {why}")
        if data is not None:
            network = reader.read(dict(data.items()), [name])[0]
        with explained(f"The predictive of '{name}' has no closed form"):
            labels = self._labels if data is None else self._labels.for_new_rows()
            return predictive(self._part_of, network.factors[name], labels)

    def _require_exact(self, what: str) -> None:
        if self.plan.sampled:
            name = self.plan.sampled[0]
            why = f"{what} has no closed form, because of '{name}'. {self.plan.reasons[name]}"
            raise NotConjugateError(why)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data so far."""
        self._require_exact("The evidence")
        counted = (f for p in self._parts for f in p.factors if f.free or self._origin != "prior")
        marginals, rest = (part.log_marginal.value for part in self._parts), self._seen[-1]
        assert isinstance(rest, Statistics)
        return float(log_normaliser(counted) + sum(marginals) + rest.log_base)

    def summary(self) -> pd.DataFrame:
        """Each element's mean, standard deviation, median and 89% equal-tailed interval.

        What has no closed form is NaN.
        """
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
            Values that have labels are aligned by them.

        Returns
        -------
        Posterior

        Raises
        ------
        NotConjugateError
            If the result would not be that of one fit on all the data.
        """
        seen, from_prior = self._seen, self._origin == "prior"
        factors = (f for part in self._fit_plan.exact_parts for f in part.factors if from_prior)
        for potential in (f for f in factors if f.is_potential):
            raise NotConjugateError(
                f"`prior` leaves out the Potential '{potential.name}', which no batch can put back. "
                "Update the posterior of a model with no observations instead."
            )
        for more in self._summariser.of(data):
            seen = added([seen, more])
        updated = self._given(seen, "prior" if from_prior else "update")
        with explained("The updated posterior has no closed form"):
            for part in updated._parts:
                part.require_defined()
        return updated

    def sample(self, draws: int = 1000, **kwargs: object) -> xr.DataTree:
        """Independent draws, as :func:`sample` returns them.

        After :meth:`update` the result has no data groups, since the batches are not kept.
        """
        self._require_exact("The joint posterior")
        options = Options(draws, kwargs)
        options.validate()
        with explained("The joint posterior has no closed form"), Fit(options) as fit:
            idata = fit.of(replace(self._fit_plan, parts=self._parts), self._labels)
        groups = groups_of(idata)
        data = {name: groups.pop(name) for name in list(groups) if name.endswith("_data")}
        if self._origin == "model":
            return as_tree(groups | {name: group.copy(deep=True) for name, group in data.items()})
        # These draws are given other data than the model's.
        groups["posterior"].attrs[CHECKSUMS] = json.dumps(dict.fromkeys(self._labels.arrays))
        return as_tree(groups)

    def plot(self, var_names: Iterable[str] | None = None, max_panels: int = 12) -> Figure:
        """Each prior against its posterior, and each predictive against the model's data.

        Returns
        -------
        matplotlib.figure.Figure
        """
        exact = self._summariser.reader.names
        data = {f.name: f.value.value for f in self._network.observed if f.name in exact}
        names = [var_names] if isinstance(var_names, str) else list(var_names or [*self, *data])
        return plot_posterior(self, data, self._labels, names, max_panels)

    def _line(self, name: str) -> str:
        with suppress(NotConjugateError):
            return f"{name} ~ {self[name]!r}"
        return f"{name} ~ exact draws, but no named marginal"

    def __repr__(self) -> str:
        more = [f"... ~ {len(self.plan.exact) - 20} more"] if len(self.plan.exact) > 20 else []
        return "\n".join([*map(self._line, self.plan.exact[:20]), *more])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _restored(summariser: Summariser, seen: Summaries, labels: Labels, origin: Origin) -> Posterior:
    reader = summariser.reader
    read = partial(Network, fixed=reader.fixed, like=reader.variables)
    plan = make_plan(reader.model, Request(purpose=Purpose.COLLAPSE, read=read))
    return Posterior(plan, summariser, seen, labels, origin)


def posterior(model: pm.Model | None = None) -> Posterior:
    """The closed-form posterior of every variable that has one.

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
        If no variable has one.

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
    plan = collapsing_plan(snapshot(pm.modelcontext(model)))
    if not (shown := describe(plan)).exact:
        reasons = "\n".join(f"'{name}': {why}" for name, why in list(shown.reasons.items())[:10])
        raise NotConjugateError(f"No variable has a closed-form posterior.\n{reasons}")
    labels = Labels(plan.model)
    summariser = Summariser(plan.network, plan.exact_parts, labels)
    return Posterior(plan, summariser, summariser.of_model(plan.exact_parts), labels, "model")
