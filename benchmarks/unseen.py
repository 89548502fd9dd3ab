"""The gallery's models, fitted both ways and compared by `validate`.

This also writes the quantiles of the long NUTS runs, against which the tests hold `pmc.sample`.
"""

import json
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import pymc_conjugate as pmc
from benchmarks.gallery import MODELS, quantiles
from benchmarks.measure import in_new_processes, plan_of, table, timed
from benchmarks.race import NUTPIE, OURS, run_of, times, warm_the_disk_cache

REFERENCES = Path(__file__).parent.parent / "tests" / "gallery_quantiles.json"
_QUICK = 60  # seconds, within which a validation is worth a second try


def _validated(name):
    """NUTS gets a second try with shorter steps, if its own run is at fault."""
    warnings.simplefilter("ignore", FutureWarning)
    model = MODELS[name].build()
    plan = pmc.explain(model)
    if set(plan.methods.values()) == {"pymc"} and not plan.exact + plan.collapsed:
        warm_the_disk_cache(MODELS[name].build, var_names=MODELS[name].var_names(model))
        return "is `pm.sample`", None
    keywords = {"random_seed": 1, "cores": 1, "var_names": MODELS[name].var_names(model)}
    found, seconds = timed(pmc.validate, model, **keywords)
    if found.verdict == "inconclusive" and seconds < _QUICK and "mode" not in found.reason:
        found = pmc.validate(model, draws=4000, target_accept=0.995, **keywords)
    print(name, found.verdict, found.reason, sep=": ", flush=True)
    if found.verdict != "inconclusive":
        is_ours = plan_of(found.idata) not in ("none", "pymc")
        return found.verdict, quantiles.summarised(found.reference, model) if is_ours else None
    if "missed a mode" in found.reason:
        return "inconclusive (NUTS missed a mode)", None
    differ = (~found.table["agrees"]).sum()
    return f"inconclusive ({differ or 'none'} of {len(found.table):,} differ)", None


def _timed(name):
    entry = MODELS[name]
    keywords = {"refits": False, "var_names": entry.var_names(entry.build())}
    return [run_of(side, entry.build, **keywords) for side in (NUTPIE, OURS)]


def run(folder):
    verdicts = dict(zip(MODELS, in_new_processes(_validated, MODELS)))  # which warms the disk cache
    lines = (f'"{name}": {json.dumps(own)}' for name, (_, own) in verdicts.items() if own)
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    rows, ratios = [], []
    for name, entry in MODELS.items():
        theirs, ours = _timed(name)
        ratios.append(ours.gain(theirs))
        source = [f"{entry.title} ({entry.project}, `{name}`)", f"`{entry.data}`"]
        rows.append(
            [*source, ours.method, str(theirs), str(ours), times(ratios[-1]), verdicts[name][0]]
        )
        print(*rows[-1], sep="  ", flush=True)
    header = [
        "Model",
        "Data",
        "Method",
        "`pm.sample` s / ESS",
        f"{OURS} s / ESS",
        "×",
        "`validate`",
    ]
    summary = f"The geometric mean is {times(gmean(ratios))}×, and the median {times(np.median(ratios))}×."
    return f"{table(header, rows)}\n{summary}\n"
