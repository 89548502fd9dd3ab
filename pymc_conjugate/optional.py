"""Import what an extra provides."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.split('.')[0]}. Install pymc_conjugate with its '{extra}' extra."
        ) from error
