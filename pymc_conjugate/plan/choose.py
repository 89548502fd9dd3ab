"""Of the candidates that need the same factor, keep those that remove most. Then split the model."""

from collections.abc import Collection, Sequence

from pymc_conjugate.eliminate import Part, Term
from pymc_conjugate.errors import Declined
from pymc_conjugate.graph import Expr
from pymc_conjugate.infer import States
from pymc_conjugate.match import Products
from pymc_conjugate.plan.candidates import Candidate, Candidates
from pymc_conjugate.plan.pairing import Pairing
from pymc_conjugate.plan.structure import Structure
from pymc_conjugate.read import Factor, quoted


def _can_share(pairing: Pairing, factor: Factor, users: Sequence[Candidate]) -> bool:
    if not all(factor in candidate.uses for candidate in users):
        return False
    return pairing.can_share([use for candidate in users for use in candidate.uses[factor]])


def _winners(found: Candidates, candidates: Sequence[Candidate]) -> list[Candidate]:
    pairing = found.pairing
    users: dict[Factor, list[Candidate]] = {}
    for candidate in candidates:
        for factor in candidate.consumed:
            users.setdefault(factor, []).append(candidate)
    contested = {f for f, own in users.items() if len(own) > 1 and not _can_share(pairing, f, own)}

    def merit(candidate: Candidate) -> float:
        rivals = {c for f in candidate.consumed & contested for c in users[f]} | {candidate}
        return (candidate.size + 1e-9) / (sum(c.size for c in rivals) + 1e-9)

    accepted: dict[Candidate, None] = {}
    for candidate in sorted(candidates, key=merit, reverse=True):
        for factor in sorted(candidate.consumed & contested, key=lambda f: f.name):
            rivals = [c for c in users[factor] if c in accepted]
            if rivals and not _can_share(pairing, factor, [*rivals, candidate]):
                winners = quoted(x for c in rivals for x in c.variables)
                reason = f"it is conjugate only given {winners}, "
                reason += "and integrating that out removes more"
                found.reasons |= dict.fromkeys(candidate.variables, reason)
                break
        else:
            accepted[candidate] = None
    return list(accepted)


def _with_labels(found: Candidates, candidates: list[Candidate]) -> list[Candidate]:
    """The winners. Discrete variables are summed out where what is left cannot be enumerated."""
    structure = found.structure
    chosen = _winners(found, candidates)
    gone = {x for candidate in chosen for x in candidate.variables}
    left = {f for f in structure.free if f.value not in gone}
    discrete = {f for f in left if f.is_discrete and f.value not in found.kept}
    labels: list[Candidate] = []
    for factors in structure.components() if discrete else ():
        try:
            States([factor for factor in factors if factor in left])
        except Declined:
            labels += filter(None, (found.labels(f) for f in factors if f in discrete))
    return _winners(found, candidates + labels) if labels else chosen


def choose_parts(
    structure: Structure, products: Products, kept: Collection[Expr]
) -> tuple[list[Part], dict[Expr, str]]:
    """The independent parts, and why each variable that had a rule was not eliminated."""
    found = Candidates(structure, products, kept)
    owner = structure.network.owner
    chosen = _with_labels(found, found.all())
    for x in {x for c in chosen if c.gaussians for factor in c.consumed for x in factor.parents}:
        if structure.gaussian(owner[x]) is None:
            found.reasons[x] = "it is a hyperparameter of the Gaussian variables"
    families = {x: family for candidate in chosen for x, family in candidate.families.items()}
    terms: dict[Factor, list[Term]] = {}
    for term in found.terms(chosen):
        terms.setdefault(term.factors[0], []).append(term)
    joined = [term.factors for own in terms.values() for term in own]
    parts, conjugate = [], {owner[x] for x in families}
    for factors in structure.components(joined):
        own_families = {f.value: families[f.value] for f in factors if f in conjugate}
        own_terms = [term for factor in factors for term in terms.get(factor, ())]
        parts.append(Part(products, factors, own_families, own_terms))
    return parts, found.reasons
