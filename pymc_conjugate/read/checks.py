"""Refuse data and parameters that define no posterior."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm

from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.graph import Array, Expr, Point, Program, Value, as_expr, constant, core, ops
from pymc_conjugate.read.distributions import Dist
from pymc_conjugate.read.facts import BOUND, MATRIX, NON_NEGATIVE, POSITIVE, REAL, SIMPLEX, Domain
from pymc_conjugate.read.network import Factor

_ABOVE_ZERO = Domain("positive", lambda x: x > 0)
_AT_LEAST_ZERO = Domain("zero or more", lambda x: x >= 0)


class Requirement(NamedTuple):
    """Where `subject` is outside `domain`, the factor's density is zero."""

    what: str
    domain: Domain
    subject: Expr


def first_position(bad: Array) -> str:
    return f" at position {np.argwhere(bad)[0].tolist()}" if bad.size > 1 else ""


def parameter_requirements(dist: Dist, skip: int | None = None) -> Iterator[Requirement]:
    for inner in dist.inner:
        yield from parameter_requirements(inner)
    for i, ((name, domain), param) in enumerate(zip(dist.facts.parameters.items(), dist.params)):
        if i != skip:
            yield Requirement(f"parameter {name}", domain, param)
    if dist.facts.bounded and skip != len(dist.params) - 1:
        classes: Value = dist.key if isinstance(dist.key, tuple) else [dist.key]
        may_meet = any(c is pm.Censored or issubclass(c, pm.Discrete) for c in classes)
        width = _AT_LEAST_ZERO if may_meet else _ABOVE_ZERO
        distance = dist.params[-1] * 1.0 - dist.params[-2]
        yield Requirement("distance between the bounds", width, distance)
    if dist.key is pm.Wishart:
        least = dist.params[1].shape[-1] - 1
        above_least = Domain(f"above {least}", lambda nu: nu > least)
        yield Requirement("parameter nu", above_least, dist.params[0])


def in_support(factor: Factor, unknown: list[bool]) -> Expr:
    """Whether the value is possible for some setting of the `unknown` parameters."""
    facts = factor.dist.facts
    if facts.support is None:
        return as_expr(True)
    permissive = {"lower": -np.inf, "lower bound": -np.inf, "m": 0.0}
    params = [
        constant(np.broadcast_to(permissive.get(name, np.inf), p.shape)) if open_ else p
        for name, p, open_ in zip(facts.parameters, factor.dist.params, unknown)
    ]
    if factor.dist.key is pm.Multinomial and unknown[0]:
        params[0] = factor.value.sum(-1)
    return as_expr(facts.support.contains(factor.value, *params))


def possible(factor: Factor, value: Value, unknown: list[bool]) -> Expr:
    """As `in_support`, for each draw of any `value` that a user may give."""
    x, dist = as_expr(value), factor.dist
    holds = in_support(factor.with_value(x), unknown)
    if factor.rv.dtype.startswith("int"):
        holds = holds & x.equals(np.floor(x))
    if dist.facts.simplex:
        holds = holds & SIMPLEX.contains(x)
    holds = holds.reshape(*holds.shape, *(1,) * (x.ndim - holds.ndim)) & (abs(x) < np.inf)
    return core.reduction(ops.ALL, holds, tuple(range(-dist.event_ndim, 0)), bool)


def conditions(
    factor: Factor,
    is_positive: Callable[[Expr], bool],
    skip: int | None = None,
    support: bool = True,
) -> list[Expr]:
    """What PyMC demands of the variables in a factor, apart from parameter number `skip`.

    Demands that structure meets, or whose breach makes any formula NaN, are left out.
    """
    found = [
        domain.contains(subject)
        for _, domain, subject in parameter_requirements(factor.dist, skip)
        if subject.deps
        and domain not in (REAL, BOUND, MATRIX)
        and not (domain in (POSITIVE, NON_NEGATIVE) and is_positive(subject))
    ]
    params = factor.dist.params
    if support and (factor.value.deps or any(p.deps for i, p in enumerate(params) if i != skip)):
        found.append(in_support(factor, [i == skip for i in range(len(params))]))
    return [condition for condition in found if condition.deps]


def within(factor: Factor, holds: Sequence[Expr]) -> list[Expr]:
    """Log-density terms that are zero where the factor's conditions hold."""
    if holds and not factor.network.scope.check_bounds:
        raise Declined(
            f"the parameters of '{factor.name}' may be invalid, and with `check_bounds=False` "
            "PyMC's density is not zero there"
        )
    return [core.where(core.all_true(condition), 0.0, -np.inf) for condition in holds]


def refuse(factor: Factor, what: str, text: str, values: Array, bad: Array) -> None:
    """Raise if anything is `bad`, naming the first such value."""
    if bad.any():
        shown = np.ndim(values) <= bad.ndim
        found = f"is {np.broadcast_to(values, bad.shape)[bad][0]}" if shown else "is invalid"
        raise InvalidModelError(
            f"The {what} of '{factor.name}'{first_position(bad)} {found}, but must be {text}.",
            factor.name,
        )


def _check_covariates(factor: Factor) -> None:
    """Trace a parameter that is not finite back to the data that make it so."""
    for i, param in enumerate(factor.dist.params):
        if not param.deps or np.isfinite(param.value).all():
            continue
        domains = list(factor.dist.facts.parameters.values())
        if domains[i] is BOUND if domains else np.isfinite(factor.logp.value).all():
            continue
        for node in core.nodes([param]):
            if not node.deps and isinstance(node.value, np.ndarray) and node.ndim:
                values = np.squeeze(node.value)
                source = f"data '{node.name}'" if node.name else "covariate"
                what = f"{source} in parameter {factor.dist.parameter_name(i)}"
                if node.size > 1 or np.isnan(values).any():
                    refuse(factor, what, "finite", values, ~np.isfinite(values))


def check_inputs(factor: Factor) -> None:
    """Raise if the factor's density is zero or undefined whatever the free variables are."""
    for what, domain, subject in parameter_requirements(factor.dist):
        if not subject.deps:
            refuse(factor, what, domain.text, subject.value, ~domain.contains(subject).value)
    _check_covariates(factor)
    if (support := factor.dist.facts.support) and not factor.value.deps:
        holds = in_support(factor, [bool(param.deps) for param in factor.dist.params])
        refuse(factor, "observed value", support.text, factor.value.value, ~holds.value)


# PyMC looks for a start among ten points within 1 of the reference point, and then gives up.
_REACHES = np.repeat([1.0, 3.0, 10.0, 30.0], 12)


def _trial_points(factor: Factor, tries: int) -> Iterator[Point]:
    variables, rng = factor.variables, np.random.default_rng(0)
    yield {v: v.value[None] for v in variables}
    for reach in _REACHES[:tries] if variables else ():
        yield factor.network.nearby(variables, rng, 1, reach)


def never_finite(factor: Factor, tries: int = len(_REACHES)) -> Array:
    """The elements of the factor's log density that are finite at no point tried."""
    never = np.ones(factor.logp.shape, dtype=bool)
    for version in ("logp", "stable_logp"):
        program = Program([getattr(factor, version)])
        for point in _trial_points(factor, tries):
            never &= ~np.isfinite(program(point, 1)[0][0])
            if not never.any():
                return never
    return never


def require_possible(factors: Iterable[Factor]) -> None:
    """Raise, as PyMC would for want of a start, but name the data that are at fault."""
    for factor in (f for f in factors if not f.free):
        if any(v.dtype.kind != "f" for v in factor.parents):  # which the points keep fixed
            continue
        if (never := never_finite(factor)).any():
            what = "Potential" if factor.is_potential else "log density of the observed"
            raise InvalidModelError(
                f"The {what} '{factor.name}'{first_position(never)} is "
                f"{factor.logp.value[never][0]}, and no values of the parameters were found that "
                "make it finite.",
                factor.name,
            )
