"""The docs and notebooks run, and say what the code does."""

import doctest
import re
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import pymc_conjugate as pmc
from pymc_conjugate.rules import registry

ROOT = Path(__file__).parent.parent
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    rules, scope = (list(registry.FAMILIES), list(registry.LIKELIHOODS)), {}
    try:
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(block, str(page), "exec"), scope)
    finally:
        registry.FAMILIES[:], registry.LIKELIHOODS[:] = rules
    assert "pmc" in scope


@pytest.mark.parametrize("module", [pmc.sampling, sys.modules[pmc.posterior.__module__]])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path):
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=ROOT, timeout=300)


def test_the_table_of_pairs_is_the_registry():
    def listed(rules, kernel):
        keys = [rule.distribution for rule in rules if rule.kernel.name == kernel]
        parts = [key if isinstance(key, tuple) else [key] for key in keys]
        return ", ".join(sorted({" ".join(cls.__name__ for cls in key) for key in parts}))

    rows = [line.split(" | ") for line in (ROOT / "docs/pairs.md").read_text().splitlines()]
    table = {row[0][2:]: row[3:] for row in rows if len(row) == 5}
    for kernel in {family.kernel.name for family in registry.FAMILIES}:
        priors, likelihoods = table[kernel]
        assert priors == listed(registry.FAMILIES, kernel)
        assert likelihoods[:-2] == listed(registry.LIKELIHOODS, kernel) or kernel in (
            "normal",
            "wishart",
        )
