"""Save what a `Posterior` knows, and give it back to the same model only."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from pymc_conjugate.closed import archive, fingerprint, growth
from pymc_conjugate.closed.knowledge import Knowledge
from pymc_conjugate.closed.streams import Summaries
from pymc_conjugate.errors import Declined, InvalidModelError
from pymc_conjugate.graph import Array, Value
from pymc_conjugate.read.trace import trace
from pymc_conjugate.reduce import Cells
from pymc_conjugate.results.filling import Arrays
from pymc_conjugate.results.label_matching import as_text

VERSION = 1


def _pieces(known: Knowledge, points: Arrays) -> list[Array]:
    """Their values, by which they are known again even if PyMC has put them in another order."""
    network = known.plan.network
    values = fingerprint.values_at(trace(known.summariser.pieces, network.scope), network, points)
    return [1.0 * x.reshape(len(x), -1) for x in values]


def _stored_labels(known: Knowledge, dim: str) -> dict[str, Array]:
    labels = known.labels.coords[dim]
    is_plain = isinstance(labels, np.ndarray) and labels.dtype != object
    return {"text": as_text(labels), "values": labels if is_plain else np.zeros(0)}


def save(known: Knowledge, path: Path) -> None:
    network, labels = known.plan.network, known.labels
    points = fingerprint.some_points(network)
    made_up = fingerprint.made_up_data(known.summariser.reader)
    dims = labels.latent_dims.union(*known.summariser.reader.indexes.dims.values())
    contents = {
        "origin": known.origin,
        "labels": {dim: _stored_labels(known, dim) for dim in sorted(dims & set(labels.coords))},
        "data": labels.checksums,
        "kinds": fingerprint.kinds(network),
        "points": points,
        "numbers": fingerprint.numbers(network, known.summariser.reader, points, made_up),
        "made up": made_up,
        "pieces": _pieces(known, points),
        "summaries": known.seen,
    }
    archive.write(path, VERSION, contents)


def _with_stored_labels(known: Knowledge, stored: dict[str, Arrays]) -> Knowledge:
    """The model may have more groups or fewer, as long as they begin alike."""
    coords = {}
    for dim, own in stored.items():
        now, count = known.labels.coords.get(dim, ()), len(own["text"])
        if dim not in known.labels.coords or not np.array_equal(
            as_text(now[:count]), own["text"][: len(now)]
        ):
            raise Declined(f"it had other labels along '{dim}'")
        if len(now) > count:
            coords[dim] = now[:count]
        elif len(own["values"]) > len(now):
            coords[dim] = growth.extended(now, pd.Index(own["values"][len(now) :]))
    return known.with_coords(coords) if coords else known


def _differing[T](a: dict[str, T], b: dict[str, T]) -> list[str]:
    return [name for name in a | b if a.get(name) != b.get(name)]


def _require_same_model(known: Knowledge, stored: dict[str, Value]) -> None:
    network = known.plan.network
    before, now = stored["kinds"], fingerprint.kinds(network)
    for name in _differing(before, now):
        raise Declined(
            f"its '{name}' was {before.get(name, 'absent')}, and is {now.get(name, 'absent')} here"
        )
    for name in _differing(stored["data"], known.labels.checksums):
        raise Declined(f"it was built with other values of '{name}'. Give new data to `update`")
    found = fingerprint.numbers(
        network, known.summariser.reader, stored["points"], stored["made up"]
    )
    for name, own in found.items():
        if not fingerprint.agree(stored["numbers"][name], own):
            raise Declined(f"its '{name}' had another density")


def _are_close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)


def _summaries(known: Knowledge, stored: dict[str, Value]) -> Summaries:
    seen: Summaries = stored["summaries"]
    cells = {key: x for key, x in seen.items() if isinstance(x, Cells)}
    if set(seen) - set(cells) != {k for k, x in known.seen.items() if not isinstance(x, Cells)}:
        raise Declined("other variables had closed forms in it")
    if not cells:
        return seen
    now = _pieces(known, stored["points"])
    starts = np.cumsum([0, *(x.shape[1] for x in now)])
    elements = []
    for place, old in enumerate(stored["pieces"]):
        same = [i for i, x in enumerate(now) if _are_close(x, old)]
        if not same:
            raise Declined("its likelihood was written in another way")
        i = place if place in same else same[0]
        elements.append(np.arange(starts[i], starts[i + 1]))
    return seen | {k: x.renumbered(np.concatenate(elements), starts[-1]) for k, x in cells.items()}


def load(path: Path, model: pm.Model) -> Knowledge:
    try:
        stored = archive.read(path, VERSION)
    except ValueError as error:
        raise InvalidModelError(f"'{path}' cannot be loaded: {error}.") from error
    try:
        known = _with_stored_labels(Knowledge.of(model), stored["labels"])
        _require_same_model(known, stored)
        return replace(known, seen=_summaries(known, stored), origin=stored["origin"])
    except Declined as refusal:
        raise InvalidModelError(f"'{path}' is the posterior of another model: {refusal}.") from None
