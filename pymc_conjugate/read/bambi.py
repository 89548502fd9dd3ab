"""Take a Bambi model wherever a PyMC model is taken. Bambi is not imported for that."""

import copy
import sys
from typing import TYPE_CHECKING

import pymc as pm

if TYPE_CHECKING:
    import bambi

type AnyModel = pm.Model | bambi.Model


def is_bambis(model: AnyModel | None) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def built(model: bambi.Model) -> bambi.Model:
    """The model, or a copy that has its PyMC model."""
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model


def pymc_model(model: AnyModel | None) -> pm.Model:
    """By default, the one on the context stack."""
    return built(model).backend.model if is_bambis(model) else pm.modelcontext(model)
