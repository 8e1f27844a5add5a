"""The default reweighter: the log weight as a short sum of products of soft steps."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reweightkit.reweight.auto.method import Auto

__all__ = ["Auto"]


def __getattr__(name: str) -> Any:
    """Import the training code on demand: applying a model needs `predictor` alone."""
    if name != "Auto":
        raise AttributeError(name)
    from reweightkit.reweight.auto.method import Auto

    return Auto
