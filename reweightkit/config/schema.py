"""Each command's job class, and its JSON Schema for editors."""

import importlib
from typing import Any

from reweightkit.record import Record

JOB_COMMANDS = (
    "splot",
    "train-reweighter",
    "train-efficiency",
    "train-morph",
    "train-classifier",
    "decorrelate",
    "apply",
    "check",
    "measure",
)


def job_class(command: str) -> type[Record]:
    """That of `train-reweighter` is `train_reweighter.TrainReweighterJob`, and so on."""
    module = importlib.import_module(f"reweightkit.config.{command.replace('-', '_')}")
    job: type[Record] = getattr(module, f"{command.title().replace('-', '')}Job")
    return job


def job_schema(command: str) -> dict[str, Any]:
    """The keys and what they hold, loose enough for the shorthands that the loader takes."""
    schema = job_class(command).model_json_schema()
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    definitions = {name: _loosened(part) for name, part in schema.pop("$defs").items()}
    return dialect | dict(_loosened(schema)) | {"type": "object", "$defs": definitions}


def _loosened(schema: Any) -> Any:
    """A list may be one item, a mapping may be its main value, and text may look like a number."""
    if isinstance(schema, list):
        return [_loosened(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    loose = dict(schema)
    loose.pop("discriminator", None)
    if "oneOf" in loose:
        loose["anyOf"] = loose.pop("oneOf")
    for key in loose.keys() & {"anyOf", "items", "prefixItems", "additionalProperties"}:
        loose[key] = _loosened(loose[key])
    if "properties" in loose:
        fields = {key: _loosened(field) for key, field in loose["properties"].items()}
        return loose | {"type": ["object", "string", "number"], "properties": fields}
    if loose.get("type") == "array" and "items" in loose:
        return {"description": loose.pop("description", ""), "anyOf": [loose, loose["items"]]}
    if loose.get("type") == "string":
        return loose | {"type": ["string", "number", "boolean"]}
    return loose
