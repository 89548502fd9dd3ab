"""The keywords of `pm.sample`, and what each means when part of the model is solved exactly."""

import inspect
import operator
from collections.abc import Mapping
from typing import Any, SupportsIndex

import pymc as pm
from pymc.sampling import mcmc
from pymc.sampling.parallel import _cpu_count
from pymc.step_methods import STEP_METHODS
from pymc.util import get_random_generator

from pymc_conjugate.errors import warn_caller
from pymc_conjugate.graph import Value
from pymc_conjugate.workers import Workers, default_cores

_DEFAULTS = {name: p.default for name, p in inspect.signature(mcmc.sample).parameters.items()}
STEP_NAMES = {step.name for step in (*STEP_METHODS, pm.DEMetropolis, pm.DEMetropolisZ)}
STEP_KEYWORDS = STEP_NAMES.union(*(inspect.signature(c).parameters for c in pm.NUTS.__mro__[:2]))
_IDATA_KEYWORDS = {"log_likelihood", "log_prior", "include_transformed"}
_IDATA_KEYWORDS |= {"coords", "dims", "save_warmup"}


def _count(name: str, value: SupportsIndex, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}.")
    return operator.index(value)


class Options:
    def __init__(self, draws: int, given: Mapping[str, Any]) -> None:
        self.draws, self.given = draws, dict(given)

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        return self.given.get(name, _DEFAULTS[name])

    @property
    def needs_whole_model(self) -> str | None:
        """The keyword, if any, that is tied to the variables of the original model."""
        for name in ("step", "trace", "callback"):
            if self[name] is not None:
                return name
        if set(self.idata_kwargs) - _IDATA_KEYWORDS:
            return "idata_kwargs"
        return None if self["return_inferencedata"] else "return_inferencedata"

    @property
    def keeps_warmup(self) -> bool:
        return bool(self.idata_kwargs.get("save_warmup", not self["discard_tuned_samples"]))

    def validate(self) -> None:
        """Refuse what `pm.sample` would, which may never be called. This also settles the `chains`,
        the `threads` and the `rng`."""
        if unknown := set(self.given) - set(_DEFAULTS) - STEP_KEYWORDS:
            why = f"sample() got unexpected keyword arguments: {', '.join(sorted(unknown))}"
            raise TypeError(why)
        if (name := self["nuts_sampler"]) not in (None, "pymc", "nutpie", "numpyro", "blackjax"):
            raise ValueError(f"`nuts_sampler` is {name!r}, which PyMC does not know.")
        if isinstance(self["random_seed"], int) and self["random_seed"] < 0:
            raise ValueError("`random_seed` must not be negative. Pass None for no seed.")
        self.draws = _count("draws", self.draws, 0)
        cores = self["cores"]
        self.threads = default_cores() if cores is None else _count("cores", cores, 1)
        chains = self["chains"]
        usual = max(2, min(4, _cpu_count()) if cores is None else cores)
        self.chains = usual if chains is None else _count("chains", chains, 1)
        self.rng = get_random_generator(self["random_seed"]).spawn(1)[0]
        if "log_likelihood" in self.idata_kwargs:
            message = "`log_likelihood` in `idata_kwargs` is deprecated. Call `pm.compute_log_likelihood`."
            warn_caller(message, FutureWarning)

    @property
    def idata_kwargs(self) -> dict[str, Any]:
        return self["idata_kwargs"] or {}

    def workers(self) -> Workers:
        progressbar = not self["quiet"] and self["progressbar"]
        return Workers(self.threads, progressbar, self["progressbar_theme"])

    @property
    def initvals(self) -> dict[str, object]:
        initvals = self["initvals"]
        first = initvals[0] if isinstance(initvals, list | tuple) else initvals
        return {getattr(key, "name", key): value for key, value in (first or {}).items()}

    def for_collapsed(self, model: pm.Model) -> dict[str, Any]:
        """The keywords for `pm.sample` on a model of some of the variables."""
        names = {var.name for var in (*model.free_RVs, *model.value_vars)}

        def own(initvals: Value) -> object:
            if isinstance(initvals, list | tuple):
                return [own(one) for one in initvals]
            pairs = ((getattr(key, "name", key), value) for key, value in (initvals or {}).items())
            return {name: value for name, value in pairs if name in names} or None

        changed = {"var_names": None, "idata_kwargs": None, "initvals": own(self["initvals"])}
        changed["discard_tuned_samples"] = not self.keeps_warmup
        return self.given | changed | {"chains": self.chains, "model": model}
