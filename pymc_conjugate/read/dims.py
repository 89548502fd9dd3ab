"""Restate a model written with `pymc.dims` in ordinary tensors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from pymc_conjugate.errors import Declined
from pymc_conjugate.read.clone import empty_copy, substitute
from pymc_conjugate.read.distributions import is_random
from pymc_conjugate.read.scope import Scope
from pymc_conjugate.read.trace import trace


def _is_labelled(var: Variable) -> bool:
    return isinstance(var.type, XTensorType)


@node_rewriter([ViewOp])
def _skip_view(fgraph: object, node: Apply) -> list[Variable]:
    """A Deterministic's view of a labelled tensor would stop the lowering."""
    return node.inputs


def _lower(var: Variable, stand_ins: dict[Variable, Variable]) -> Variable:
    """`var` as a graph of ordinary Ops, with `stand_ins` for the other named variables."""
    used = [v for v in ancestors([var], blockers=stand_ins) if v in stand_ins and v is not var]
    dummies = {v: stand_ins[v].type() for v in used}
    labelled = {
        v: xtensor_from_tensor(d, dims=v.type.dims) if _is_labelled(v) else d
        for v, d in dummies.items()
    }
    graph = substitute(var, labelled)
    graph = graph.values if _is_labelled(graph) else graph
    graph = rewrite_graph(graph, include=(), custom_rewrite=in2out(_skip_view))
    graph = rewrite_graph(graph, include=("lower_xtensor",))
    return substitute(graph, {dummies[v]: stand_ins[v] for v in used})


def _as_random_variable(graph: Variable, name: str) -> Variable:
    """Move a transposition of an elementwise random variable onto its parameters."""
    if is_random(graph):
        return graph
    if isinstance(graph.owner.op, DimShuffle) and is_random(rv := graph.owner.inputs[0]):
        op, order = rv.owner.op, list(graph.owner.op.new_order)
        batch = rv.ndim - op.ndim_supp
        if isinstance(op, RandomVariable) and order[batch:] == list(range(batch, rv.ndim)):
            params = [
                p.dimshuffle(*order[:batch], *range(batch, p.ndim))
                for p in op.dist_params(rv.owner)
            ]
            size = op.size_param(rv.owner)
            if isinstance(size.type, pt.TensorType):
                size = pt.stack([size[axis] for axis in order[:batch]])
            return op.make_node(rv.owner.inputs[0], size, *params).outputs[1]
    raise Declined(f"'{name}' transposes the core dimensions of its distribution")


def _has_default_transform(
    model: pm.Model, rv: Variable, plain: Variable, plain_model: pm.Model
) -> bool:
    ours, usual = model.rvs_to_transforms[rv], plain_model.rvs_to_transforms[plain]
    if ours is None or usual is None:
        return ours is None
    if ours.name == usual.name == "interval":
        ends = zip((ours.lower, ours.upper), _bounds(plain, usual))
        return all(np.all(a.data == b) for a, b in ends)
    return ours.name == usual.name


def _bounds(rv: Variable, transform: Transform) -> list[Variable]:
    bounds = zip(transform.args_fn(*rv.owner.inputs), (-np.inf, np.inf))
    return [default if b is None else trace([b], Scope())[0].value for b, default in bounds]


def without_xtensors(model: pm.Model) -> pm.Model:
    """`model` itself, or an equivalent one if it uses labelled tensors."""
    named = model.named_vars.values()
    if not any(map(_is_labelled, named)):
        return model
    if not any(var.owner and _is_labelled(var) for var in ancestors(named)):  # only its data are
        return model
    plain_model = empty_copy(model)
    stand_ins: dict[Variable, Variable] = {}
    for name, var in model.named_vars.items():
        if var in model.data_vars:
            plain_model.register_data_var(var)
            continue
        plain = _lower(var, stand_ins)
        if var in model.free_RVs:
            plain = _as_random_variable(plain, name)
            own = {} if _is_labelled(var) else {"default_transform": model.rvs_to_transforms[var]}
            stand_ins[var] = plain_model.register_rv(plain, name, **own)
            if not own and not _has_default_transform(model, var, plain, plain_model):
                raise Declined(f"'{name}' has its own pymc.dims transform")
        elif var in model.observed_RVs:
            plain = stand_ins[var] = _as_random_variable(plain, name)
            plain.name = name
            plain_model.observed_RVs.append(plain)
            value = _lower(model.rvs_to_values[var], {})
            untransformed = {"transform": None, "default_transform": None}
            plain_model.create_value_var(plain, value_var=value, **untransformed)
            plain_model.add_named_variable(plain)
        else:
            register = pm.Potential if var in model.potentials else pm.Deterministic
            stand_ins[var] = register(name, plain.copy(), model=plain_model)
    return plain_model
