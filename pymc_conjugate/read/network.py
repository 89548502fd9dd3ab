"""A model as a network of factors: one for each random variable and each Potential."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_conjugate.errors import Declined, InvalidIndexError
from pymc_conjugate.graph import RANDOMNESS, Array, Expr, Point, Program, Ranges, Rng, Value, core
from pymc_conjugate.graph.ranges import between
from pymc_conjugate.read import density
from pymc_conjugate.read.dims import without_xtensors
from pymc_conjugate.read.distributions import Dist, keeps_support, read_dist
from pymc_conjugate.read.indexing import IndexOutOfRange
from pymc_conjugate.read.scope import Scope, as_array
from pymc_conjugate.read.sizes import require_small_matrices
from pymc_conjugate.read.trace import trace

POTENTIAL = "Potential"
_NEW_GROUPS = (
    "If that is a new group, give its dim the new labels with `model.set_dim`, which `pm.set_data` "
    "does only for the data's own dims. `update` takes it by its label, in a categorical column."
)


@dataclass(eq=False)
class Factor:
    """One term of the model's log density.

    `value` is the variable itself if it is free, the data if it is observed, and the
    expression if it is a Potential.
    """

    name: str
    rv: Variable = field(repr=False)
    dist: Dist = field(repr=False)
    value: Expr = field(repr=False)
    network: Network = field(repr=False)
    free: bool = False

    def with_value(self, value: Value) -> Factor:
        """The same distribution, at another value."""
        return replace(self, value=core.as_expr(value), free=False)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def is_potential(self) -> bool:
        return self.dist.name is POTENTIAL

    @property
    def is_discrete(self) -> bool:
        return self.value.dtype.kind != "f"

    @property
    def transform(self) -> Transform | None:
        return self.network.model.rvs_to_transforms.get(self.rv)

    @property
    def transform_name(self) -> str:
        """Empty if there is no transform."""
        own = self.transform
        return "" if own is None else getattr(own, "name", type(own).__name__)

    @cached_property
    def keeps_support(self) -> bool:
        return keeps_support(self.rv, self.transform)

    @cached_property
    def unconstrained(self) -> density.Unconstrained:
        return density.unconstrain(self.rv, self.value, self.transform, self.network.scope)

    @cached_property
    def logp(self) -> Expr:
        """The elementwise log density, exactly as PyMC defines it."""
        if self.is_potential:
            return self.value
        if self.dist.key is pm.Flat:
            return core.broadcast(0.0, self.value.shape)
        return density.log_density(self.rv, self.value, self.network.scope, self.network.registered)

    @cached_property
    def stable_logp(self) -> Expr:
        """The same after PyTensor's stabilising rewrites. Where `logp` is not finite, this decides."""
        network = self.network
        if self.is_potential:
            return network.stable_expression(self.name)
        scope, registered = network.scope, network.registered
        graph = density.logp_graph(self.rv, self.value, scope, registered, as_in_model=True)
        return density.stabilised([graph], network.scope)[0]

    @property
    def overflows_as_traced(self) -> bool:
        """Whether the density is a constant that only `stable_logp` may have right."""
        return not self.logp.deps and not np.isfinite(self.logp.value).all()

    @property
    def safe_logp(self) -> Expr:
        return self.stable_logp if self.overflows_as_traced else self.logp

    @cached_property
    def bounds(self) -> tuple[Expr, Expr]:
        return density.bounds(self.rv, self.transform, self.network.scope)

    @cached_property
    def forward_draw(self) -> Expr:
        return density.forward_draw(self.rv, self.network.scope)

    @cached_property
    def parents(self) -> frozenset[Expr]:
        """The other free variables that this term depends on."""
        if self.dist.is_known:
            dists = [self.dist, *self.dist.inner]
            exprs = [self.value, *(param for dist in dists for param in dist.params)]
        else:
            exprs = [self.logp]
        if self.free and not self.keeps_support:
            exprs.append(self.unconstrained.constrained)
        found = frozenset().union(*(expr.deps for expr in exprs))
        if RANDOMNESS in found:
            raise Declined(f"the density of '{self.name}' is itself random, as with a Minibatch")
        return frozenset(v for v in found if v in self.network.owner and v is not self.value)

    @property
    def variables(self) -> frozenset[Expr]:
        return self.parents | {self.value} if self.free else self.parents


def quoted(variables: Iterable[Expr]) -> str:
    """The names of variables, for a message."""
    names = [f"'{v.name}'" for v in core.in_order(variables)]
    return ", ".join(names if len(names) < 7 else [*names[:5], f"and {len(names) - 5} more"])


def listed(factors: Sequence[Factor]) -> str:
    """The names and distributions of the first few, for a message."""
    names = ", ".join(f"'{factor.name}' ({factor.dist.name})" for factor in factors[:4])
    return names + " and more" * (len(factors) > 4)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except IndexOutOfRange as error:
        raise InvalidIndexError(f"In '{name}': {error}. {_NEW_GROUPS}") from None


class Network:
    """The factors of `model`, parents first.

    `data` gives other values for observed variables and `pm.Data` containers, by name, and
    `fixed` for any shared variable. `only` limits the factors that are read. If `generative`,
    observed variables count as free. `like` gives their nodes from another reading. Of the
    `opaque` ones, only PyMC's own density says anything.
    """

    def __init__(
        self,
        model: pm.Model,
        data: Mapping[str, Array] | None = None,
        only: Collection[str] | None = None,
        generative: bool = False,
        fixed: Mapping[Variable, Array] | None = None,
        like: Mapping[Variable, Expr] | None = None,
        opaque: Collection[str] = (),
    ) -> None:
        self._like, self._opaque = like or {}, opaque
        self.model = model = without_xtensors(model)
        self.data = {name: as_array(x) for name, x in (data or {}).items()}
        self._data = {name: core.constant(x) for name, x in self.data.items()}
        self.given = {v: core.constant(as_array(x), v.name or "") for v, x in (fixed or {}).items()}
        self.given |= {v: self._data[v.name] for v in model.data_vars if v.name in self._data}
        self.scope = Scope(self.given, model.check_bounds)
        self.registered = set(model.basic_RVs)
        self.owner: dict[Expr, Factor] = {}
        self.factors: dict[str, Factor] = {}
        require_small_matrices(model)
        free = set(model.basic_RVs if generative else model.free_RVs)
        for rv in self._parents_first():
            if only is None or rv.name in only:
                with blaming(rv.name):
                    self.factors[rv.name] = self._read(rv, rv in free)
            elif rv not in free:
                self.scope[rv] = trace([model.rvs_to_values[rv]], self.scope)[0]
        for potential in model.potentials if only is None else ():
            value = self.expression(potential.name)
            factor = Factor(potential.name, potential, Dist(None, POTENTIAL), value, self)
            self.factors[potential.name] = factor
        self.free = [self.factors[v.name] for v in model.free_RVs if v.name in self.factors]
        self.observed = [self.factors[v.name] for v in model.observed_RVs if v.name in self.factors]

    @cached_property
    def ranges(self) -> Ranges:
        """What follows from the supports of the free variables."""
        ranges = Ranges()
        for x, factor in self.owner.items():
            ends = factor.dist.facts.ends(*factor.dist.params)
            low, high = (ranges.of(core.as_expr(end)) for end in ends)
            ranges.known[x] = between(low.low.value, high.high.value, reached=x.dtype.kind != "f")
        return ranges

    def expression(self, name: str) -> Expr:
        """A named variable of the model, such as a Deterministic."""
        with blaming(name):
            return trace([self.model.named_vars[name]], self.scope)[0]

    def stable_expression(self, name: str) -> Expr:
        """The same after PyTensor's stabilising rewrites."""
        var = self.model.named_vars[name]
        if var in self.registered:
            return self.scope[var]
        alone = density.detached(var, self.scope, self.registered)
        return density.stabilised([alone], self.scope)[0]

    def nearby(self, variables: Iterable[Expr], rng: Rng, draws: int, reach: float = 0.5) -> Point:
        """Points within `reach` of the reference point, and in the support of `variables`."""
        ordered = core.in_order(variables)
        maps = {v: self.owner[v].unconstrained for v in ordered if v.dtype.kind == "f"}
        program = Program(ordered, {v: m.constrained for v, m in maps.items()})
        point = {v: np.broadcast_to(v.value, (draws, *v.shape)) for v in program.inputs}
        for free in (m.free for m in maps.values()):
            point[free] = free.value + rng.uniform(-reach, reach, (draws, *free.shape))
        return dict(zip(ordered, program(point, draws)))

    def _parents_first(self) -> list[Variable]:
        # A model names each variable after its parents, except where it was rebuilt from a graph.
        order: dict[Variable, None] = {}
        named = [v for v in self.model.named_vars.values() if v in self.registered]
        stack = named[::-1]
        while stack:
            rv = stack[-1]
            above = ancestors(rv.owner.inputs, blockers=self.registered) if rv not in order else ()
            missing = [v for v in above if v in self.registered and v not in order]
            if isinstance(rv.owner.op, PartialObservedRV) and rv.index == 0:
                missing += [v for v in rv.owner.outputs[1:] if v not in order]
            if missing:
                stack.extend(missing)
            else:
                order[stack.pop()] = None
        return list(order)

    def _read(self, rv: Variable, free: bool) -> Factor:
        if not free and self.model.rvs_to_transforms.get(rv) is not None:
            raise Declined(f"the observed '{rv.name}' has a transform, which changes its density")
        if isinstance(rv.owner.op, PartialObservedRV):
            return self._read_partly_observed(rv, free)
        dist = read_dist(rv, self.scope)
        if rv.name in self._opaque:
            dist = Dist(None, dist.name, op=dist.op)
        if free:
            return self._free(rv, dist, density.support_point(rv, self.scope))
        value = self._data.get(rv.name)
        if value is None:
            [value] = trace([self.model.rvs_to_values[rv]], self.scope)
        if value.deps:
            raise Declined(f"the data of '{rv.name}' are random, as with a Minibatch")
        self.scope[rv] = value
        return Factor(rv.name, rv, dist, value, self)

    def _free(self, rv: Variable, dist: Dist, start: Array) -> Factor:
        initval = self.model.rvs_to_initial_values.get(rv)
        if isinstance(initval, np.ndarray | np.generic | int | float | list):
            start = np.array(np.broadcast_to(initval, start.shape), start.dtype)
        value = self.scope[rv] = self._like.get(rv, core.variable(rv.name, start))
        self.owner[value] = Factor(rv.name, rv, dist, value, self, free=True)
        return self.owner[value]

    def _read_partly_observed(self, rv: Variable, free: bool) -> Factor:
        """As in PyMC, the missing entries are flat, and the observed part holds the density."""
        whole, mask_var = rv.owner.inputs
        mask = trace([mask_var], self.scope)[0].value
        if free:
            start = density.support_point(whole, self.scope)[mask]
            if start.dtype.kind != "f":
                raise Declined(f"'{rv.name}' is the missing part of a discrete vector")
            return self._free(rv, Dist(pm.Flat, "Flat"), start)
        [seen] = trace([self.model.rvs_to_values[rv]], self.scope)
        self.scope[rv], missing = seen, self.scope[rv.owner.outputs[1]]
        positions = np.empty(mask.shape, dtype=int)
        positions[~mask], positions[mask] = (p.ravel() for p in core.positions_in([seen, missing]))
        value = core.move([seen, missing], positions)
        return Factor(rv.name, whole, read_dist(whole, self.scope), value, self)
