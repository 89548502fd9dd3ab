"""Which of PyMC's distributions a random variable has, and with what parameters."""

from dataclasses import dataclass
from functools import cached_property

import pymc as pm
import scipy
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import Interval, _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from pymc_conjugate.graph import RANDOMNESS, Expr, Value, core, ops
from pymc_conjugate.read.facts import FACTS, Facts, Key, facts_of
from pymc_conjugate.read.scope import Scope, as_array
from pymc_conjugate.read.trace import trace

_KNOWN: set[Value] = {key for key, facts in FACTS.items() if facts.support}
_CLASSES = {
    vars(cls)["rv_type"]: cls
    for cls in vars(pm.distributions).values()
    if isinstance(cls, type) and isinstance(vars(cls).get("rv_type"), type)
}
_CLASSES |= {cls.rv_type: cls for cls in _KNOWN} | {type(pm.Beta.rv_op): pm.Beta}
_CLASSES[_LKJCholeskyCovRV] = pm.LKJCholeskyCov


@dataclass(frozen=True)
class Dist:
    """A distribution with its parameters, in the order of its facts or else of the PyTensor Op."""

    key: Key
    name: str
    params: tuple[Expr, ...] = ()
    inner: tuple[Dist, ...] = ()
    op: Op = None

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.key)

    @property
    def is_known(self) -> bool:
        """Whether the facts say what the parameters are, here and in the inner distributions."""
        return self.facts.support is not None and all(inner.is_known for inner in self.inner)

    @property
    def event_ndim(self) -> int:
        """How many trailing axes one draw spans."""
        return getattr(self.op, "ndim_supp", 0)

    @property
    def parameter_ndims(self) -> list[int]:
        """How many trailing axes of each parameter belong to one observation."""
        own = getattr(self.op, "ndims_params", None) or []
        return list(own) if any(own) else [0] * len(self.params)

    def parameter_name(self, position: int) -> str:
        names = list(self.facts.parameters)
        return names[position] if names else f"parameter {position + 1}"


def is_random(var: Variable) -> bool:
    return isinstance(getattr(var.owner, "op", None), RandomVariable | SymbolicRandomVariable)


def class_of(op: Op) -> type | None:
    """The distribution of PyMC's own that `op` draws from."""
    return _CLASSES.get(type(op))


def is_built_in(op: object) -> bool:
    """Whether `op` draws from one of PyMC's or PyTensor's own normalised distributions."""
    own = type(op).__module__.startswith(("pymc.distributions.", "pytensor."))
    users = isinstance(op, CustomDistRV | CustomSymbolicDistRV | PartialObservedRV)
    return own and not users and facts_of(class_of(op)).normalised


def _key(op: Op) -> Key:
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return op._print_name[0]
    return class_of(op)


def _in_textbook_form(key: Key, params: list[Expr]) -> tuple[Expr, ...]:
    if key in (pm.Gamma, pm.Exponential):  # PyTensor stores a scale
        scale = params[-1]
        params[-1] = scale.args[0] if scale.op is ops.RECIPROCAL else 1 / scale
    if key is pm.CAR and not params[1].deps and scipy.sparse.issparse(params[1].value):
        params[1] = core.constant(as_array(params[1].value.toarray()))
    return tuple(params)


def _wrapped(rv: Variable, scope: Scope) -> Dist | None:
    """The distribution that a CustomDist only reparameterises, if it has no logp of its own."""
    op, inputs = rv.owner.op, rv.owner.inputs
    inner = op.inner_outputs[rv.index]
    if not op.inline_logprob or not is_random(inner) or _key(inner.owner.op) not in _KNOWN:
        return None
    if any(is_random(x) and x not in scope for x in inputs):
        return None
    dist = read_dist(inner, scope.inner(op.inner_inputs, trace(inputs, scope)))
    plain = dist.key in _KNOWN and not dist.inner
    return dist if plain and not any(RANDOMNESS in p.deps for p in dist.params) else None


def read_dist(rv: Variable, scope: Scope) -> Dist:
    node, op = rv.owner, rv.owner.op
    key = _key(op)
    name = getattr(op, "_print_name", (type(op).__name__,))[0]
    name = name.replace("_lkjcholeskycov", "LKJCholeskyCov").partition("_")[0] or name
    if isinstance(op, CustomSymbolicDistRV) and (wrapped := _wrapped(rv, scope)):
        return wrapped
    if key is None or key in (pm.Mixture, pm.LKJCholeskyCov):
        return Dist(None, name, op=op)
    if key is pm.Truncated:
        base = _key(op.base_rv_op)
        count = len(getattr(op.base_rv_op, "ndims_params", ()))
        if base not in _KNOWN or not count:
            return Dist(None, name, op=op)
        *params, lower, upper = trace(node.inputs[-count - 2 :], scope)
        return Dist((key, base), name, (*_in_textbook_form(base, params), lower, upper), op=op)
    inputs = list(op.dist_params(node))
    if key is pm.Censored:
        inner = read_dist(inputs[0], scope)
        params_and_bounds = (*inner.params, *trace(inputs[1:], scope))
        return Dist((key, inner.key), f"Censored {inner.name}", params_and_bounds, op=op)
    if key is pm.RandomWalk:
        return Dist(key, name, (), tuple(read_dist(x, scope) for x in inputs[:2]), op)
    if key is pm.AR:
        return Dist(key, name, tuple(trace(inputs[:2], scope)), (read_dist(inputs[2], scope),), op)
    if any(is_random(x) and x not in scope for x in inputs):
        return Dist(None, name, op=op)
    return Dist(key, name, _in_textbook_form(key, trace(inputs, scope)), op=op)


def _is_same_bound(a: object, b: object) -> bool:
    both_symbolic = isinstance(a, Variable) and isinstance(b, Variable)
    return a is b or (both_symbolic and equal_computations([a], [b]))


def keeps_support(rv: Variable, transform: Transform | None) -> bool:
    """Whether `transform` is none or the default, so that it confines the variable no further."""
    if transform is None:
        return True
    default = _default_transform(rv.owner.op, rv)
    if type(transform) is not type(default):
        return False
    if isinstance(transform, Interval):
        ours, usual = (t.args_fn(*rv.owner.inputs) for t in (transform, default))
        return all(map(_is_same_bound, ours, usual))
    return getattr(transform, "zerosum_axes", None) == getattr(default, "zerosum_axes", None)
