"""What will happen to each variable, and why."""

import html
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import require
from pymc_conjugate.pickling import Recipe, remade_by
from pymc_conjugate.plan.advice import verified_advice
from pymc_conjugate.plan.fit_plan import FitPlan
from pymc_conjugate.plan.methods import description
from pymc_conjugate.plan.planner import Request, make_plan, named_to_keep
from pymc_conjugate.read import listed, quoted
from pymc_conjugate.read.bambi import AnyModel, pymc_model

if TYPE_CHECKING:
    from graphviz import Digraph

_WIDEST = 40  # characters, to which the column of names is padded
_COLOURS = {"exact": "#a6dba0", "collapsed": "#92c5de", "sampled": "#fdb863"}


@dataclass(frozen=True)
class Plan:
    """The fate of each free variable of a model.

    Attributes
    ----------
    exact : tuple of str
        Variables with a closed-form posterior, which get independent draws.
    collapsed : tuple of str
        Variables with a closed form given the sampled ones. They are integrated out while those
        are sampled, and then drawn exactly for each draw.
    sampled : tuple of str
        Variables left to a sampler.
    reasons : dict
        A sentence for each variable.
    methods : dict
        The sampler of each sampled variable: ``"enumeration"``, ``"independence"``, ``"gibbs"``,
        ``"transported"``, ``"blocked"`` or ``"pymc"``.
    """

    exact: tuple[str, ...]
    collapsed: tuple[str, ...]
    sampled: tuple[str, ...]
    reasons: Mapping[str, str]
    methods: Mapping[str, str]
    model: pm.Model = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> Recipe:
        return remade_by(Plan, *vars(self).values())

    def _rows(self) -> list[tuple[str, str, str]]:
        """Variables share a row if they have one reason, as those of a Gaussian block do."""
        names: dict[tuple[str, str], list[str]] = {}
        for fate in _COLOURS:
            for name in getattr(self, fate):
                names.setdefault((fate, self.reasons[name]), []).append(name)
        return [(", ".join(own), fate, why) for (fate, why), own in names.items()]

    def __repr__(self) -> str:
        rows = self._rows()
        width = max((len(names) for names, _, _ in rows if len(names) <= _WIDEST), default=0)
        return "\n".join(f"{names:{width}}  {fate:9}  {why}" for names, fate, why in rows)

    def _repr_html_(self) -> str:
        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><td {left}><code>{html.escape(name)}</code></td>"
            f'<td style="text-align:left;color:#000;background:{_COLOURS[fate]}">{fate}</td>'
            f"<td {left}>{html.escape(why)}</td></tr>"
            for name, fate, why in self._rows()
        )
        head = "".join(f"<th {left}>{title}</th>" for title in ("variable", "fate", "why"))
        return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"

    def summary(self) -> str:
        """The plan in one line."""

        def listed(names: tuple[str, ...]) -> str:
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            return f"[{', '.join(names[:8])}{more}]"

        parts = [f"Solved exactly: {listed(self.exact)}"] if self.exact else []
        if self.collapsed:
            parts.append(f"Integrated out, then drawn exactly: {listed(self.collapsed)}")
        for method in dict.fromkeys(self.methods.values()):
            names = tuple(name for name, m in self.methods.items() if m == method)
            parts.append(f"Sampled by {description(method)}: {listed(names)}")
        return ". ".join(parts) + "."

    def to_json(self) -> str:
        """The plan as text, as it is stored in a result's ``conjugate_plan`` attribute."""
        return json.dumps({name: getattr(self, name) for name in (*_COLOURS, "reasons", "methods")})

    def to_graphviz(self, **kwargs: object) -> Digraph:
        """PyMC's graph of the model, coloured by fate.

        Parameters
        ----------
        **kwargs
            Passed to :func:`pymc.model_to_graphviz`.

        Returns
        -------
        graphviz.Digraph
        """
        graphviz = require("graphviz", "plot")
        fates = {name: fate for fate in _COLOURS for name in getattr(self, fate)}

        def free_variable(var: Variable) -> dict[str, str]:
            fate, colour = fates[var.name], _COLOURS[fates[var.name]]
            op = getattr(var.owner.op, "core_op", var.owner.op)
            dist = getattr(op, "_print_name", ("",))[0]
            lines = map(graphviz.escape, (var.name, "~", dist, f"({fate})"))
            label = graphviz.nohtml("\n".join(lines))
            return {"label": label, "shape": "ellipse", "style": "filled", "fillcolor": colour}

        formatters = {"Free Random Variable": free_variable}
        return pm.model_to_graphviz(self.model, node_formatters=formatters, **kwargs)


def _eliminated_reasons(part: Part) -> dict[str, str]:
    given = f", given {quoted(f.value for f in part.sampled)}" if part.sampled else ""
    reasons = {}
    for z in part.families:
        prior = part.network.owner[z].dist.name
        children = listed([factor for factor in part.factors if z in factor.parents])
        reasons[z.name] = f"Its {prior} prior is conjugate to {children}{given}."
    for variables in (block.variables for block in part.blocks):
        jointly = f", in a block of {len(variables)} variables" if variables[1:] else ""
        reasons |= {x.name: f"It is linear and Gaussian{jointly}{given}." for x in variables}
    for term in part.labels:
        why = f"Its elements are independent{given}, so each is summed over its {len(term.states)} states."
        reasons[term.factors[0].name] = why
    return reasons


def _why_sampled(plan: FitPlan, name: str) -> str:
    if not plan.gains and any(f.name == name for part in plan.methods for f in part.sampled):
        return "the density has an Op that only PyTensor computes, one draw at a time"
    if name in plan.reasons:
        return plan.reasons[name]
    if (factor := plan.network.factors[name]) in plan.barren:
        return "nothing else in the model is conjugate"
    part = next(part for part in plan.parts if factor in part.factors)
    children = [child for child in part.factors if factor.value in child.parents]
    if not set(children).isdisjoint(part.consumed):
        return "it is a hyperparameter of what is integrated out"
    to = f" to {listed(children)}" if children else ""
    return f"its {factor.dist.name} prior is not conjugate{to}"


def describe(plan: FitPlan) -> Plan:
    free = [rv.name for rv in plan.model.free_RVs]
    fates = dict.fromkeys(free, "sampled")
    methods = dict.fromkeys(free, "pymc")
    reasons: dict[str, str] = {}
    roles: dict[str, str] = {}
    for part in plan.parts if plan.gains else ():
        fates |= {x.name: "collapsed" if part.sampled else "exact" for x in part.eliminated}
        methods |= {f.name: plan.methods[part].name for f in part.sampled if part in plan.methods}
        reasons |= _eliminated_reasons(part)
        roles |= part.roles if part in plan.methods else {}
    for factor in plan.barren if plan.gains else ():
        fixed = all(fates[parent.name] == "exact" for parent in factor.parents)
        fates[factor.name] = "exact" if fixed else "collapsed"
        reasons[factor.name] = (
            "No data depend on it, so it is drawn from its prior given its parents."
        )
    exact, collapsed, sampled = (tuple(n for n in free if fates[n] == fate) for fate in _COLOURS)
    for name in sampled:
        why = roles.get(name) or _why_sampled(plan, name)
        reasons[name] = f"Sampled by {description(methods[name])}: {why}."
    ordered = {name: reasons[name] for name in free}
    return Plan(exact, collapsed, sampled, ordered, {n: methods[n] for n in sampled}, plan.model)


def explain(model: AnyModel | None = None, *, keep: str | Iterable[str] = ()) -> Plan:
    """Say what :func:`sample` will do with each free variable, and why.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model on the context stack.
    keep : sequence of str
        Variables that must be left to MCMC.

    Returns
    -------
    Plan
    """
    model = pymc_model(model)
    kept = named_to_keep(model, keep)
    plan = make_plan(model, Request(kept, draws_barren=True))
    advice = verified_advice(plan, kept)
    advised = {name: f"{_why_sampled(plan, name)}; {text}" for name, text in advice.items()}
    return describe(replace(plan, reasons={**plan.reasons, **advised}))
