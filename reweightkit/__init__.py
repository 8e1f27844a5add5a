"""Event weights for particle physics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reweightkit.training.estimators import (
        AutoReweighter,
        BinsReweighter,
        ClassifierReweighter,
        GBReweighter,
    )

__version__ = "0.1.0"
__all__ = ["AutoReweighter", "BinsReweighter", "ClassifierReweighter", "GBReweighter"]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, so that the command line starts at once."""
    if name in __all__:
        return getattr(importlib.import_module("reweightkit.training.estimators"), name)
    raise AttributeError(f"module 'reweightkit' has no attribute '{name}'")
