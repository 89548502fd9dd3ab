"""The families and likelihoods in use."""

from pymc_conjugate.rules import beta, bounded, counts, dirichlet, gamma, pareto, von_mises, wishart
from pymc_conjugate.rules.base import Family, Likelihood

FAMILIES: list[type[Family]] = [
    family
    for module in (beta, gamma, dirichlet, wishart, bounded, pareto, von_mises, counts)
    for family in module.FAMILIES
]
LIKELIHOODS: list[Likelihood] = [
    row
    for module in (beta, gamma, dirichlet, pareto, von_mises, counts)
    for row in module.LIKELIHOODS
]


def register[Rule: (Likelihood, type[Family])](rule: Rule) -> Rule:
    """Add a `Likelihood`, or a subclass of `Family`, ahead of those already known.

    Returns the rule, so that it can decorate a class.
    """
    if isinstance(rule, Likelihood):
        LIKELIHOODS.insert(0, rule)
    elif isinstance(rule, type) and issubclass(rule, Family):
        FAMILIES.insert(0, rule)
    else:
        raise TypeError(f"expected a Likelihood or a subclass of Family, not {rule!r}")
    return rule


def unregister(rule: Likelihood | type[Family]) -> None:
    """Remove a rule."""
    if isinstance(rule, Likelihood):
        LIKELIHOODS.remove(rule)
    else:
        FAMILIES.remove(rule)
