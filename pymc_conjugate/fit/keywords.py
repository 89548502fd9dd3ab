"""Keywords that only PyMC's samplers read, and that a fit without them must not pass over.

A value that is not plainly valid sends the call to `pm.sample`, which refuses it or not.
"""

import inspect
import multiprocessing
from collections.abc import Callable, Mapping
from numbers import Integral, Real

import numpy as np
import pytensor
from pymc.initial_point import convert_str_to_rv_dict
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Variable

from pymc_conjugate.fit.options import STEP_KEYWORDS, STEP_NAMES, Options
from pymc_conjugate.graph import Program
from pymc_conjugate.read import Network
from pymc_conjugate.read.trace import trace
from pymc_conjugate.results.complete import stored_names

_INITS = {"auto", "advi", "advi_map", "map", "advi+adapt_diag", "jitter+adapt_diag_grad"}
_INITS |= {f"{jitter}adapt_{kind}" for jitter in ("", "jitter+") for kind in ("diag", "full")}
_BARS = {"combined", "split"}
_BARS |= {text for bar in _BARS for text in (f"{bar}+stats", f"stats+{bar}")}
_OF_OTHER_NUTS = {"adaptation", "maxdepth", "max_tree_depth", "chain_method"}
_OF_OTHER_NUTS |= {"jitter", "nuts_kwargs"}
_COMPILE_KEYWORDS = set(inspect.signature(pytensor.function).parameters)
_COMPILE_KEYWORDS |= {"backend", "gradient_backend"}


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _is_rate(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def _are_nuts_settings(value: object) -> bool:
    if not isinstance(value, Mapping) or set(value) - STEP_KEYWORDS - _OF_OTHER_NUTS:
        return False
    return _is_rate(value.get("target_accept", 0.8))


_IS_PLAIN: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("tune", "n_init", "jitter_max_retries"), _is_count),
    **dict.fromkeys(("nuts", "nuts_sampler_kwargs"), _are_nuts_settings),
    "target_accept": _is_rate,
    "init": lambda value: isinstance(value, str) and value.lower() in _INITS,
    "progressbar": lambda value: not isinstance(value, str) or value in _BARS,
    "blas_cores": lambda value: value == "auto" or _is_count(value),
    "mp_ctx": lambda v: not isinstance(v, str) or v in multiprocessing.get_all_start_methods(),
    "compile_kwargs": lambda v: isinstance(v, Mapping) and set(v) <= _COMPILE_KEYWORDS,
}


def _is_possible_start(start: Mapping[str, object], network: Network) -> bool:
    """Whether the given values are inside their supports, and each term is finite there."""
    factors = list(network.factors.values())
    point = {f.value: f.value.value[None] for f in network.free}
    named = {key if isinstance(key, str) else key.name: value for key, value in start.items()}
    try:
        for rv, value in convert_str_to_rv_dict(network.model, named).items():
            if not isinstance(value, str):
                x = network.factors[rv.name].value
                if isinstance(value, Variable):
                    value = trace([value], network.scope)[0].value
                point[x] = np.broadcast_to(np.asarray(value, x.dtype), x.shape)[None]
    except KeyError, ValueError, TypeError, AttributeError:
        return False
    given = {x for x, values in point.items() if not np.array_equal(values[0], x.value)}
    terms = [f.logp for f in factors if not f.free and f.parents & given]
    started = [factor for factor in network.free if factor.value in given]
    terms += [x for factor in started for x in (factor.logp, factor.unconstrained.forward)]
    return all(np.isfinite(values).all() for values in Program(terms)(point, 1))


def doubtful_keyword(options: Options, network: Network) -> str | None:
    """The first keyword whose value PyMC may refuse."""
    given = {name: value for name, value in options.given.items() if value is not None}
    for name in given:
        if name in _IS_PLAIN and not _IS_PLAIN[name](given[name]):
            return name
        if name in STEP_NAMES - {"nuts"} and not network.model.discrete_value_vars:
            return name
    settings = [given[name] for name in ("nuts", "nuts_sampler_kwargs") if name in given]
    twice = "target_accept" in given and any("target_accept" in s for s in settings)
    if twice or len(settings) > 1:
        return "nuts"
    if "backend" in given or "compile_kwargs" in given:  # these raise as they would in PyMC
        resolved = resolve_backend_compile_kwargs(options["backend"], options["compile_kwargs"])
        get_mode(resolved.get("mode"))
    for group, factors in (("log_likelihood", network.observed), ("log_prior", network.free)):
        names = options.idata_kwargs.get(group)
        if names and names is not True and not set(names) <= {factor.name for factor in factors}:
            return "idata_kwargs"
        wanted = [f for f in factors if names is True or f.name in (names or ())]
        needed = {v.name for f in wanted for v in f.variables}
        if lacking := needed - set(stored_names(network.model, options["var_names"])):
            raise KeyError(f"`{group}` needs {sorted(lacking)}, which `var_names` leaves out.")
    starts = given.get("initvals", {})
    if not isinstance(starts, Mapping) and len(starts) != options.chains:
        return "initvals"
    starts = [starts] if isinstance(starts, Mapping) else starts
    return None if all(_is_possible_start(s, network) for s in starts if s) else "initvals"
