"""The posterior of a linked part, in the coordinates (θ, u) that a surrogate gives it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_conjugate.graph import Array, Program, add_all
from pymc_conjugate.infer.target import Target
from pymc_conjugate.infer.transported.correlations import rounded
from pymc_conjugate.links import Joint, LinkedPart, Setting
from pymc_conjugate.links.transport import Frame, Surrogate, Transport

_SATURATION = 8.0  # standard deviations


class Hyperparameters:
    """θ, which is all that is not a latent. Its coordinates `x` have a row for each chain."""

    def __init__(self, part: LinkedPart) -> None:
        maps = [rounded(factor) for factor in part.gaussian.sampled]
        self.target = Target(part.gaussian, part.rows.log_constant, [own for own, _ in maps])
        self._extra = Program([add_all([extra for _, extra in maps])])
        self._outputs = [part.rows.monomials, part.joint.parameters]
        self.program = Program([self.target.log_density, *self._outputs], self.target.define)

    def as_in_pymc(self, x: Array, log_prior: Array) -> Array:
        """With the Jacobians of PyMC's own transforms."""
        return log_prior - self._extra(self.target.split(x), len(x))[0]

    def at(self, x: Array) -> tuple[Array, Setting]:
        """The terms of the log density that θ alone decides, and its setting."""
        log_prior, *arrays = self.program(self.target.split(x), len(x))
        own = (a if node.deps else a[:1] for a, node in zip(arrays, self._outputs))
        return log_prior, Setting(*(a.T.copy() for a in own))


class Correction(NamedTuple):
    """Sites are fitted at one θ, and at others u would drift from the standard Normal. This
    follows its mean and its log spread, as linear functions of θ that level off far away."""

    centre: Array
    widths: Array
    shift: Array
    stretch: Array

    def features(self, x: Array) -> Array:
        levelled = _SATURATION * np.tanh((x - self.centre) / self.widths / _SATURATION)
        return np.vstack([np.ones(len(x)), levelled.T])

    def applied(self, frame: Frame, x: Array) -> Frame:
        features = self.features(x)
        logs = self.stretch @ features
        centre = frame.centre + self.shift @ features
        volume = frame.log_volume + logs.sum(axis=0)
        return Frame(frame.factor, centre, np.exp(logs), volume)


class Walkers(NamedTuple):
    """Some chains. `frame` and `white` are in the coordinates of `chart`, if there is one."""

    x: Array
    log_prior: Array
    setting: Setting
    unknowns: Array
    log_density: Array
    chart: Chart
    frame: Frame
    white: Array

    @property
    def height(self) -> Array:
        """The log density of (θ, u)."""
        return self.log_prior + self.log_density + self.frame.log_volume

    @property
    def log_weight(self) -> Array:
        """Of the posterior over the surrogate. If they agree, it does not change with u."""
        return self.height + (self.white**2).sum(axis=0) / 2


@dataclass(frozen=True, eq=False)
class Chart:
    """For one subset of the unknowns, and the coordinates `own` of θ that move with it."""

    hyperparameters: Hyperparameters
    joint: Joint
    surrogate: Surrogate
    own: Array
    correction: Correction | None = None

    @property
    def transport(self) -> Transport:
        return self.surrogate.transport

    def _frame(self, x: Array, setting: Setting, others: Array) -> Frame:
        frame = self.surrogate.frame(setting.monomials, others)
        return self.correction.applied(frame, x[:, self.own]) if self.correction else frame

    def placed(self, x: Array, white: Array, others: Array) -> Walkers:
        """Chains at (θ, u), with the `others` for the unknowns outside the subset."""
        log_prior, setting = self.hyperparameters.at(x)
        frame = self._frame(x, setting, others)
        unknowns = self.transport.unknowns(frame, white, others)
        log_density = self.joint.log_density(setting, unknowns)
        return Walkers(x, log_prior, setting, unknowns, log_density, self, frame, white)

    def entered(self, walkers: Walkers) -> Walkers:
        """The same chains, in these coordinates."""
        if walkers.chart is self:
            return walkers
        frame = self._frame(walkers.x, walkers.setting, walkers.unknowns)
        white = self.surrogate.white(frame, walkers.setting.monomials, walkers.unknowns)
        return walkers._replace(chart=self, frame=frame, white=white)

    def force(self, walkers: Walkers, white: Array, unknowns: Array) -> Array:
        """The gradient of the log density at another u, less that of the standard Normal."""
        gradient = self.joint.gradient(walkers.setting, unknowns)
        force = self.transport.pulled_back(walkers.frame, gradient)
        force += white
        return force
