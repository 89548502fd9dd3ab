"""A saved posterior opens whole, and only for its model."""

import os
import pickle
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_conjugate as pmc
from pymc_conjugate.closed import storage
from tests.closed.shops import BOTH, DAY, FIRST, assert_knows, shops

SAVED = Path(__file__).parent / "saved"
"""Each release must open these. Add a file for a new format, and never write an old one again."""


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
@pytest.mark.parametrize("labels", ["ab", "abcde"])
def test_every_format_opens(version, labels):
    assert_knows(pmc.load_posterior(SAVED / f"version-{version}.npz", shops(labels=labels)))


def test_a_job_that_starts_with_no_rows(tmp_path):
    pmc.posterior(shops(FIRST[:0])).update(BOTH[:5]).save(tmp_path / "post")
    assert_knows(
        pmc.load_posterior(tmp_path / "post", shops(FIRST[:0])).update(BOTH[5:]), labels="abcd"
    )
    with pytest.raises(pmc.InvalidModelError, match="'sales' had another density"):
        pmc.load_posterior(tmp_path / "post", shops(FIRST[:0], feature=lambda x: x**2))


@pytest.mark.parametrize(
    "other, why",
    [
        ({"spread": 2.0001}, "'tau' had another density"),
        ({"prior": pm.LogNormal}, r"'own' was Normal\[4\], and is LogNormal"),
        ({"labels": "ba"}, "other labels along 'shop'"),
        ({"rows": FIRST.assign(paid=1)}, "other values of 'paid'"),
    ],
)
def test_another_model_is_refused(other, why):
    with pytest.raises(pmc.InvalidModelError, match=f"version-1.npz.*another model.*{why}"):
        pmc.load_posterior(SAVED / "version-1.npz", shops(**other))


@pytest.mark.parametrize(
    "one, other",
    [
        (lambda x, w: x, lambda x, w: w),
        (lambda x, w: x, lambda x, w: abs(x)),
        (lambda x, w: x > 1990, lambda x, w: x > 1990.5),
    ],
)
def test_models_that_only_other_data_tell_apart(one, other, tmp_path):
    def build(feature):
        with pm.Model() as model:
            x = feature(pm.Data("x", np.ones(1)), pm.Data("w", np.ones(1)))
            pm.Normal("y", pm.Normal("b") * x, observed=[0.0])
        return model

    pmc.posterior(build(one)).save(tmp_path / "post")
    with pytest.raises(pmc.InvalidModelError, match="'y' had another density"):
        pmc.load_posterior(tmp_path / "post", build(other))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was executed",)


def test_a_damaged_file_is_refused(tmp_path):
    whole, path, model = (SAVED / "version-1.npz").read_bytes(), tmp_path / "post.npz", shops()
    flipped = whole[:90] + bytes([whole[90] ^ 1]) + whole[91:]
    np.savez(path, version=1, contents=np.array([Trap()]))
    for contents in (b"", whole[:-30], flipped, pickle.dumps(Trap()), path.read_bytes()):
        path.write_bytes(contents)
        with pytest.raises(pmc.InvalidModelError, match=r"post\.npz.*damaged"):
            pmc.load_posterior(path, model)
    np.savez(path, version=storage.VERSION + 1)
    with pytest.raises(pmc.InvalidModelError, match="needs a later"):
        pmc.load_posterior(path, model)


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "post").write_text("yesterday")
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pmc.posterior(shops()).update(DAY).save(path)
    assert path.read_text() == "yesterday" and list(tmp_path.iterdir()) == [path]


def test_public_objects_pickle():
    post = pmc.posterior(shops()).update(DAY)
    evidence = pmc.Evidence(1.5, 0.1, 0.5)
    twin, plan, form, number = pickle.loads(pickle.dumps((post, post.plan, post["p"], evidence)))
    assert_knows(twin)
    assert plan == post.plan and repr(form) == repr(post["p"]) and repr(number) == repr(evidence)
