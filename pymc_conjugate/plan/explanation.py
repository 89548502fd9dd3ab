"""What will happen to each variable, and why."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pymc as pm

from pymc_conjugate.eliminate.part import Part
from pymc_conjugate.optional import require
from pymc_conjugate.plan.advice import verified_advice
from pymc_conjugate.plan.methods import DESCRIPTIONS
from pymc_conjugate.plan.planner import Analysis, analyse, named_to_keep
from pymc_conjugate.read.network import quoted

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
        The sampler of each sampled variable: ``"enumeration"``, ``"independence"``, ``"gibbs"``
        or ``"pymc"``.
    """

    exact: tuple[str, ...]
    collapsed: tuple[str, ...]
    sampled: tuple[str, ...]
    reasons: Mapping[str, str]
    methods: Mapping[str, str]
    model: Any = field(default=None, compare=False, repr=False)

    def _rows(self) -> list[tuple[str, str, str]]:
        return [
            (name, fate, self.reasons[name]) for fate in _COLOURS for name in getattr(self, fate)
        ]

    def __repr__(self) -> str:
        width = max([0, *map(len, self.reasons)])
        return "\n".join(f"{name:{width}}  {fate:9}  {why}" for name, fate, why in self._rows())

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
        parts += [f"Integrated out, then drawn exactly: {listed(self.collapsed)}"] * bool(
            self.collapsed
        )
        for method in dict.fromkeys(self.methods.values()):
            names = tuple(name for name, m in self.methods.items() if m == method)
            parts.append(f"Sampled by {DESCRIPTIONS[method]}: {listed(names)}")
        return ". ".join(parts) + "."

    def to_json(self) -> str:
        """The plan as text, as it is stored in a result's ``conjugate_plan`` attribute."""
        return json.dumps({name: getattr(self, name) for name in (*_COLOURS, "reasons", "methods")})

    def to_graphviz(self, **kwargs: Any) -> Any:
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
        fates = {name: fate for name, fate, _ in self._rows()}

        def free_variable(var: Any) -> dict[str, str]:
            fate = fates[var.name]
            op = getattr(var.owner.op, "core_op", var.owner.op)
            dist = getattr(op, "_print_name", ("",))[0]
            label = graphviz.nohtml(
                "\n".join(map(graphviz.escape, (var.name, "~", dist, f"({fate})")))
            )
            return {
                "label": label,
                "shape": "ellipse",
                "style": "filled",
                "fillcolor": _COLOURS[fate],
            }

        formatters = {"Free Random Variable": free_variable}
        return pm.model_to_graphviz(self.model, node_formatters=formatters, **kwargs)


def _eliminated_reasons(part: Part) -> dict[str, str]:
    given = f", given {quoted(f.value for f in part.sampled)}" if part.sampled else ""
    reasons = {}
    for factor in part.families:
        children = [f for f in part.factors if factor.value in f.parents]
        listed = ", ".join(f"'{c.name}' ({c.dist.name})" for c in children[:4]) + " and more" * (
            len(children) > 4
        )
        reasons[factor.name] = f"Its {factor.dist.name} prior is conjugate to {listed}{given}."
    for block in part.blocks:
        for x in block.variables:
            others = [other for other in block.variables[:8] if other is not x]
            jointly = (
                f", jointly with {quoted(others)}" * bool(others)
                if len(block.variables) < 8
                else ", jointly with others"
            )
            reasons[x.name] = f"It is linear and Gaussian{jointly}{given}."
    return reasons


def describe(analysis: Analysis) -> Plan:
    free = [rv.name for rv in analysis.model.free_RVs]
    fates, methods = dict.fromkeys(free, "sampled"), dict.fromkeys(free, "pymc")
    reasons: dict[str, str] = {}
    if analysis.gains:
        for part in analysis.parts:
            fates |= dict.fromkeys(
                (x.name for x in part.eliminated), "collapsed" if part.sampled else "exact"
            )
            methods |= dict.fromkeys((f.name for f in part.sampled), part.method)
            reasons |= _eliminated_reasons(part)
        for factor in analysis.barren:
            fixed = all(fates[parent.name] == "exact" for parent in factor.parents)
            fates[factor.name] = "exact" if fixed else "collapsed"
            reasons[factor.name] = (
                "No data depend on it, so it is drawn from its prior given its parents."
            )
    for name in free:
        if fates[name] == "sampled":
            why = analysis.reasons.get(name) or _default_reason(analysis, name)
            reasons[name] = f"Sampled by {DESCRIPTIONS[methods[name]]}: {why}."
    exact, collapsed, sampled = (tuple(n for n in free if fates[n] == fate) for fate in _COLOURS)
    ordered = {name: reasons[name] for name in free}
    return Plan(
        exact, collapsed, sampled, ordered, {n: methods[n] for n in sampled}, analysis.model
    )


def _default_reason(analysis: Analysis, name: str) -> str:
    factor = analysis.network.factors[name]
    if factor in analysis.barren:
        return "nothing else in the model is conjugate"
    return f"no rule takes its {factor.dist.name} prior"


def explain(model: Any = None, *, keep: str | Iterable[str] = ()) -> Plan:
    """Say what :func:`sample` will do with each free variable, and why.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model on the context stack.
    keep : sequence of str
        Variables that must be left to MCMC.

    Returns
    -------
    Plan
    """
    model = pm.modelcontext(model)
    kept = named_to_keep(model, keep)
    analysis = analyse(model, kept, draws_barren=True)
    for name, advice in verified_advice(analysis, kept).items():
        analysis.reasons[name] = (
            f"{analysis.reasons.get(name) or _default_reason(analysis, name)}; {advice}"
        )
    return describe(analysis)
