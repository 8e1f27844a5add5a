"""Reading one correction from a file in correctionlib's format."""

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Sequence
from typing import Any

from reweightkit.errors import InputError, JobError, suggest
from reweightkit.expr import parse
from reweightkit.models.external import ExternalCorrection
from reweightkit.models.file import MAX_BYTES
from reweightkit.storage import paths, remote


def read_correction(place: paths.Place, inputs: Sequence[str]) -> tuple[ExternalCorrection, str]:
    """The correction that `place` names, as a model of these inputs, and its checksum."""
    label = remote.redact(place.location)
    text = _text(place.location)
    corrections = _corrections(text, label)
    name = place.tree or (next(iter(corrections)) if len(corrections) == 1 else "")
    if name not in corrections:
        wrong = f"has no correction '{name}'" if name else f"needs a name, as in {label}:NAME"
        raise JobError(f"{label} {wrong}{suggest(name, corrections)}", text=place.location)
    correction = corrections[name]
    if len(inputs) != len(correction.inputs):
        wanted = ", ".join(f"{one.name} ({one.type})" for one in correction.inputs)
        raise JobError(f"{name} takes the `inputs` {wanted}; the job gives {len(inputs)}")
    is_text = [variable.type == "string" for variable in correction.inputs]
    pairs = list(zip(inputs, is_text, strict=True))
    model = ExternalCorrection(
        branch="rw",
        features=[parse(one).text for one, is_text in pairs if not is_text] or ["0"],
        inputs=[one.strip("'\"") if is_text else one for one, is_text in pairs],
        correction=correction,
    )
    return model, hashlib.sha256(repr((name, model.inputs)).encode() + text).hexdigest()


def _text(location: str) -> bytes:
    content, label = paths.read_bytes(location, MAX_BYTES), remote.redact(location)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{label} is damaged: {error}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{label} is larger than {MAX_BYTES >> 20} MB")
    return content


def _check_node(node: dict[str, Any]) -> None:
    """Refuse what the library would crash on: inputs that are no names, or lack their edges."""
    for key in ("variables", "inputs") if "nodetype" in node else ():
        if isinstance(names := node.get(key), list) and not all(isinstance(n, str) for n in names):
            raise ValueError(f"the {key} of a node must be names")
    inputs, edges = node.get("inputs"), node.get("edges")
    if isinstance(inputs, list) and isinstance(edges, list) and len(inputs) != len(edges):
        raise ValueError("a multibinning needs edges for each of its inputs")


def _corrections(content: bytes, label: str) -> dict[str, Any]:
    """The plain and the compound corrections, by name."""
    try:
        from correctionlib import CorrectionSet
    except ImportError as error:
        raise JobError(
            "`correctionlib` entries need that library: install reweightkit with its "
            "`correctionlib` extra, or run `pip install correctionlib`"
        ) from error
    try:
        text = content.decode("utf-8-sig")
        json.loads(text, object_hook=_check_node)  # the library also crashes on deep nesting
        found = CorrectionSet.from_string(text)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{label} is not a file for correctionlib: {error!s:.300}") from None
    return {**found.compound, **found}
