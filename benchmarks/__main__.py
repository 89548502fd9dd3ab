"""Run the benchmarks, and write their tables and chart where the docs include them."""

import argparse
import importlib
from pathlib import Path

SUITES = [
    "fits",
    "unseen",
    "links",
    "conditional",
    "analysis",
    "batches",
    "calls",
    "scale",
    "solvers",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="by default, all")
    folder = Path(__file__).parent.parent / "docs" / "measured"
    folder.mkdir(exist_ok=True)
    for suite in parser.parse_args().suites or SUITES:
        text = importlib.import_module(f"benchmarks.{suite}").run(folder)
        (folder / f"{suite}.md").write_text(text)
        print(text)
