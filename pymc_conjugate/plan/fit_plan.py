"""How a model will be fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_conjugate.eliminate import Part
from pymc_conjugate.errors import NotConjugateError
from pymc_conjugate.graph import core, ops
from pymc_conjugate.infer import Method
from pymc_conjugate.read import Factor, Network
from pymc_conjugate.read.checks import require_possible


def _is_in_the_table(part: Part) -> bool:
    """Whether its density runs on whole batches. PyTensor computes any other one draw at a time."""
    return all(node.op is not ops.CALL for node in core.nodes([f.logp for f in part.factors]))


@dataclass(frozen=True)
class FitPlan:
    """A plan is never changed: a setback makes another. `Plan` is what users are shown of it."""

    model: pm.Model
    reading: Network | None = None
    """None if the model could not be read."""
    parts: Sequence[Part] = ()
    methods: Mapping[Part, Method] = field(default_factory=dict)
    """For the parts that this library samples."""
    barren: Sequence[Factor] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)
    """By name, why a variable that has a conjugate prior is left to MCMC, or to PyMC."""
    budgets: Mapping[Part, float] = field(default_factory=dict)
    """The time past which a part's method should hand over to PyMC."""
    failure: Exception | None = None
    """The error, if planning ended in one that it did not expect."""

    @property
    def why_unread(self) -> str:
        return next(iter(self.reasons.values()), "it cannot be read")

    @property
    def network(self) -> Network:
        if self.reading is None:
            why = f"Nothing in this model can be integrated out: {self.why_unread}."
            raise NotConjugateError(why)
        return self.reading

    @property
    def exact_parts(self) -> list[Part]:
        return [part for part in self.parts if not part.sampled]

    @property
    def left_to_pymc(self) -> list[Part]:
        return [part for part in self.parts if part.sampled and part not in self.methods]

    @property
    def sampled(self) -> list[Factor]:
        return [factor for part in self.parts for factor in part.sampled]

    @cached_property
    def gains(self) -> bool:
        """Whether this library has anything to add to `pm.sample`."""
        if self.reading is None:
            return False
        eliminates = any(part.eliminated for part in self.parts)
        return eliminates or not self.sampled or any(map(_is_in_the_table, self.methods))

    def require_possible_data(self) -> None:
        """Refuse data for which PyMC would find no start. The check has vouched for consumed factors."""
        initvals = self.model.rvs_to_initial_values.values()
        if not any(isinstance(value, str | Variable) for value in initvals):
            require_possible(factor for part in self.parts for factor in part.rest)
