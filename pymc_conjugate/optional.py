"""Import what an extra provides."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.split('.')[0]}. Install pymc_conjugate with its '{extra}' extra."
        ) from error
