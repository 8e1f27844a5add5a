"""The models behind a sample's branches: its own `models`, and those that wrote its friends."""

import logging
from collections.abc import Iterable, Sequence

from reweightkit.expr import branches_needed
from reweightkit.formats.provenance import ServedModel
from reweightkit.sample.chunk import SAMPLE_ALONE
from reweightkit.sample.dataset import Input
from reweightkit.sample.step import ModelStep


def step_of(input: Input, branch: str) -> ModelStep:
    """The step of the sample's `models` that computes a branch."""
    applied = input.computed[branch]
    later = input.models[input.models.index(applied) :]
    return ModelStep(applied, input, [name for model in later for name in model.branches()])


def models_in(input: Input, text: str) -> list[ServedModel]:
    """The models whose branches stand in an expression of the sample."""
    names = branches_needed([text], SAMPLE_ALONE.defines(input))
    return _models_of(input, names, follow=False)


def models_behind(input: Input, texts: Sequence[str]) -> list[ServedModel]:
    """The models that expressions of the sample depend on, also through other models' inputs."""
    return models_behind_branches(input, branches_needed(texts, SAMPLE_ALONE.defines(input)))


def weight_models(input: Input) -> list[ServedModel]:
    """The models that the sample's weight depends on."""
    return models_behind(input, [input.part.weight or "1"])


def name_of(model: ServedModel) -> str:
    """For a message."""
    return model.file or f"the model behind {model.branches[0]}"


def omitted(inputs: Sequence[Input]) -> list[str]:
    """The models behind a training's inputs whose uncertainty its replicas lack. It warns.

    A training follows the replicas of its weights, but not those of its features and cuts.
    """
    lacking: set[str] = set()
    for model in (model for input in inputs for model in weight_models(input) if not model.exact):
        lacking.update(model.omitted if model.replicas else [name_of(model)])
    unfollowed = {
        name_of(model)
        for input in inputs
        for model in models_behind_branches(input, sorted(input.examined))
        if model.varies or (model.kind == "morph" and not model.exact)
    }
    for names, remedy in (
        (lacking, "Give that step `replicas` too, or mark it as `exact`."),
        (unfollowed, "They cannot follow a model behind a feature or a cut; mark it as `exact`."),
    ):
        if names:
            logging.getLogger(__name__).warning(
                "The replicas lack the uncertainty of %s, so `measure` will refuse them. %s",
                " and ".join(sorted(names)),
                remedy,
            )
    unfollowed = {f"{name} behind a feature or a cut" for name in unfollowed}
    return sorted(lacking | unfollowed)


def models_behind_branches(input: Input, branches: Iterable[str]) -> list[ServedModel]:
    """The models that these branches depend on, also through other models' inputs."""
    return _models_of(input, branches, follow=True)


def _models_of(input: Input, branches: Iterable[str], *, follow: bool) -> list[ServedModel]:
    if not input.tree.entries:
        return []
    names, found = list(branches), []
    for name in names:  # it grows on the way
        if name in input.computed:
            step = step_of(input, name)
            record = step.record()
            models = [record] if name in record.branches else []
            names += [other for other in step.inputs if follow and other not in names]
        else:
            models = input.stored_models(name)
        found += [model for model in models if model not in found]
    return found
