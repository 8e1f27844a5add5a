"""Write the job reference from the typed jobs: `make docs`."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from reweightkit.config.schema import JOB_COMMANDS, job_class

INTRODUCTION = """\
# Job reference

This page lists every key of every job. `make docs` generates it from the code. [Jobs](jobs.md)
explains what all jobs have in common, and the [index](README.md) leads to each command's page.

A heading such as `species.NAME` is the path of keys that leads to a block, with a name of your
choice for `NAME`. A heading such as `method: gb` lists the settings that go with that choice, as in
`method: {name: gb, max_depth: 4}`. Wherever a list is expected, a single value will do.

`reweightkit init` also writes a JSON Schema for each command. For completion and checks in an
editor, put `# yaml-language-server: $schema=../schemas/COMMAND.json` at the top of a job.
"""
SAMPLE = "Part"  # the one block that stands under many different keys
PLAIN_TYPES = {"string": "text", "object": "mapping"}


@dataclass(eq=False)
class Block:
    """A mapping of keys, with the path at which a job first takes it."""

    schema: dict
    path: str
    commands: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)

    @property
    def title(self):
        if not self.path:
            return self.commands[0]
        if self.schema["title"] == SAMPLE:
            return "A sample"
        if self.is_shared and self.path != "output":
            return f"`{self.path}`"
        return f"`{self.path}` of {' and '.join(self.commands)}"

    @property
    def is_shared(self):
        return len(self.commands) > 1

    def link(self, text=None):
        anchor = re.sub(r"[^\w -]", "", self.title.lower()).replace(" ", "-")
        return f"[{text or self.title}](#{anchor})"


def choices(schema):
    options = schema.get("anyOf") or schema.get("oneOf") or []
    return [option for option in options if option.get("type") != "null"]


def choice_name(schema):
    """What picks a block among several: its fixed `name`, or else its first required key."""
    return schema["properties"].get("name", {}).get("const") or schema.get("required", [""])[0]


class Reference:
    def __init__(self):
        self.blocks = {}
        for self.command in JOB_COMMANDS:
            schema = job_class(self.command).model_json_schema()
            self.definitions = schema.pop("$defs")
            self.visit(schema, "")

    def visit(self, schema, path):
        """Note that the command takes this block, and all the blocks within it."""
        block = self.blocks.setdefault(json.dumps(schema), Block(schema, path))
        if self.command not in block.commands:
            block.commands.append(self.command)
            inside = "" if not path or schema["title"] == SAMPLE else f"{path.split(':')[0]}."
            for key, value in schema["properties"].items():
                block.rows[key] = self.kind(value, inside + key)
        return block

    def kind(self, schema, path, among_several=False):
        """The type of a key: words, and the blocks to link to once their titles are known."""
        if "$ref" in schema:
            target = self.definitions[schema["$ref"].rpartition("/")[2]]
            name = choice_name(target) if among_several else ""
            block = self.visit(target, f"{path}: {name}" if name else path)
            text = "sample" if target["title"] == SAMPLE else f"`{name}`" if name else "mapping"
            return [(block, text)]
        if options := choices(schema):
            several = sum("$ref" in option for option in options) > 1
            kinds = dict.fromkeys(tuple(self.kind(option, path, several)) for option in options)
            return [word for kind in kinds for word in ("or", *kind)][1:]
        if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return [" or ".join(f"`{value}`" for value in values)]
        if schema.get("type") == "array":
            item = self.kind(schema.get("items") or schema["prefixItems"][0], path)
            return item if item[0][1:] == ("sample",) else ["list of", *item]
        if isinstance(values := schema.get("additionalProperties"), dict):
            return ["for each name:", *self.kind(values, f"{path}.NAME")]
        return [PLAIN_TYPES.get(schema.get("type"), schema.get("type", "any"))]


def rows(block):
    """The lines of a block's table by key, with the required keys first."""
    required, lines = block.schema.get("required", []), {}
    for key in sorted(block.rows, key=lambda key: key not in required):
        described = block.schema["properties"][key]
        if key == "name" and "const" in described:  # it stands in the heading
            continue
        default = described.get("default")
        if isinstance(default, dict):
            default = default.get("name")
        shown = "" if default in (None, []) else "`" + json.dumps(default).strip('"') + "`"
        kind = " ".join(w if isinstance(w, str) else w[0].link(w[1]) for w in block.rows[key])
        meaning = described.get("description", "").replace("|", r"\|")
        lines[key] = (
            f"| `{key}` | {kind} | {'required' if key in required else shown} | {meaning} |"
        )
    return lines


def section(block, listed):
    """A block's text. Keys that an earlier table in `listed` describes alike are only named."""
    text = [f"{'###' if block.path else '##'} {block.title}"]
    if description := block.schema.get("description"):
        text.append(" ".join(description.split("\n\n")[0].split()))
    lines = listed[block] = rows(block)
    alike = {
        earlier: [key for key in lines if table.get(key) == lines[key]]
        for earlier, table in listed.items()
        if earlier is not block
    }
    earlier, same = max(alike.items(), key=lambda item: len(item[1]), default=(None, []))
    if len(same) > (2 if block.path else 6):
        keys = ", ".join(f"`{key}`" for key in same)
        text.append(f"These keys are as in {earlier.link()}: {keys}.")
        lines = {key: line for key, line in lines.items() if key not in same}
    if lines:
        header = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        text.append("\n".join([*header, *lines.values()]))
    elif not same:
        text.append("It has no settings.")
    return "\n\n".join(text)


def reference():
    blocks, listed = list(Reference().blocks.values()), {}
    shared = [section(block, listed) for block in blocks if block.is_shared]
    own = [section(block, listed) for block in blocks if not block.is_shared]
    contents = ", ".join(block.link() for block in blocks if not block.path)
    contents = f"The commands are {contents}. The [shared blocks](#shared-blocks) follow them."
    return "\n\n".join([INTRODUCTION.strip(), contents, *own, "## Shared blocks", *shared]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference())
