"""Write the job reference from the typed jobs: `make docs`."""

import json
from pathlib import Path

from reweightkit.config.schema import JOB_COMMANDS, job_class

REPO = Path(__file__).resolve().parent.parent

INTRODUCTION = """\
# Job reference

Every key of every job; [jobs](jobs.md) explains samples and outputs. `make docs` generates this page.

`reweightkit init` also writes a JSON Schema for each command. For completion and checks in an
editor, put `# yaml-language-server: $schema=../schemas/COMMAND.json` at the top of a job.
"""


def kind_of(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        kinds = dict.fromkeys(kind_of(choice) for choice in choices if choice.get("type") != "null")
        return " or ".join(kinds)
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " or ".join(f"`{value}`" for value in values)
    if schema.get("type") == "array":
        return f"list of {kind_of(schema.get('items') or schema['prefixItems'][0])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"mapping to {kind_of(values)}"
    return {"string": "text", "object": "mapping"}.get(
        schema.get("type"), schema.get("type", "any")
    )


def section(title, schema):
    lines = [f"\n{title}\n"]
    if description := schema.get("description"):
        lines.append(" ".join(description.split("\n\n")[0].split()) + "\n")
    lines += ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    required = schema.get("required", [])
    for key in sorted(schema["properties"], key=lambda key: key not in required):
        field = schema["properties"][key]
        default = field.get("default")
        if isinstance(default, dict):
            default = default.get("name")
        shown = "" if default in (None, []) else "`" + json.dumps(default).strip('"') + "`"
        meaning = field.get("description", "").replace("|", r"\|")
        cells = f"`{key}`", kind_of(field), "required" if key in required else shown, meaning
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines) + "\n"


def reference():
    text, mappings = INTRODUCTION, {}
    for command in JOB_COMMANDS:
        schema = job_class(command).model_json_schema()
        text += section(f"## {command}", schema)
        for name, mapping in schema["$defs"].items():
            if mappings.setdefault(name, mapping) != mapping:
                raise ValueError(f"two different mappings are called {name}")
    text += "\n## Mappings within jobs\n"
    return text + "".join(section(f"### {name}", mappings[name]) for name in sorted(mappings))


if __name__ == "__main__":
    (REPO / "docs" / "reference.md").write_text(reference())
