"""YAML, read strictly: every scalar stays text, for the typed job to convert.

So `1e-3`, `no` and `010` mean what their key needs, and what YAML would silently take for
something else (a leading `!`, a repeated key, a comma within a call) is mended or refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from reweightkit.errors import JobError

Path = tuple[str | int, ...]

MAX_BYTES = 2**20
MAX_DEPTH = 30
MAX_VALUES = 100_000  # with aliases expanded
_NULLS = ("", "~", "null", "Null", "NULL")
_NEEDS_QUOTES = re.compile(r"[\[\]{}*!`&@%?|]|: .*: |: *[\"']")


@dataclass
class Document:
    """Nested dicts, lists and strings, with the line of each path where it came from a file."""

    name: str
    data: Any = None
    lines: dict[Path, int] = field(default_factory=dict)

    def values(self, data: Any = ..., path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Every scalar with its path."""
        data = self.data if data is ... else data
        if isinstance(data, dict | list):
            for key, value in data.items() if isinstance(data, dict) else enumerate(data):
                yield from self.values(value, (*path, key))
        else:
            yield path, data


def parse(text: str, name: str) -> Document:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    lines = [line.rstrip() for line in re.split(r"\r\n|\r|\n", text)]
    builder = _Builder("\n".join(lines) + "\n", name)
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
        line = min(marks[0], len(lines) - 1)
        hint = "; check the indentation and the brackets"
        if "\t" in lines[line]:
            hint = "; YAML takes spaces, not tabs"
        elif _NEEDS_QUOTES.search(lines[line]):
            hint = "; put quotes around a whole value that holds any of [ ] { } * ! ` & @ ? or ': '"
        raise JobError(f"{name}:{line + 1}: {error.problem}{hint}\n  {lines[line][:200]}") from None
    except yaml.reader.ReaderError as error:
        line = builder.text.count("\n", 0, error.position)
        raise JobError(f"{name}:{line + 1}: {error.reason}") from None


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self._result = Document(name)
        self._events: Iterator[Any] = yaml.parse(text, yaml.BaseLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, ())
                if value is not None and self._result.data is not None:
                    raise self._error(event, "a second document starts here; a file holds one job")
                self._result.data = self._result.data if value is None else value
        return self._result

    def _error(self, event: Any, problem: str) -> JobError:
        return JobError(f"{self._result.name}:{_line(event)}: {problem}")

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._error(event, f"the job holds more than {MAX_VALUES:,} values")

    def _node(self, event: Any, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._error(event, f"the job is nested more than {MAX_DEPTH} deep")
        self._result.lines.setdefault(path, _line(event))
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag is not None:
            raise self._error(event, "YAML drops a leading '!'; put quotes around the whole value")
        before = self._values
        self._count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            value: Any = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(event, path)
        else:
            value = self._mapping(event, path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _scalar(self, event: Any) -> str | None:
        if event.style is not None:
            return str(event.value)
        # YAML joins an item "- y" that is indented too far to the "x" above it: a valid formula.
        if re.search(r"\n *- ", self.text[event.start_mark.index : event.end_mark.index]):
            problem = f"YAML joins this line and those below into '{event.value[:80]}'"
            raise self._error(event, f"{problem}; align a list's dashes, or quote a long formula")
        return None if event.value in _NULLS else str(event.value)

    def _alias(self, event: Any, path: Path) -> Any:
        if event.anchor not in self._anchors:
            problem = f"no anchor '{event.anchor}'; put quotes around a value that starts with *"
            raise self._error(event, problem)
        value, size = self._anchors[event.anchor]
        self._count(event, size)

        def copy(value: Any, depth: int) -> Any:
            if depth > MAX_DEPTH:
                raise self._error(event, f"the job is nested more than {MAX_DEPTH} deep")
            if isinstance(value, dict):
                return {key: copy(inner, depth + 1) for key, inner in value.items()}
            return [copy(inner, depth + 1) for inner in value] if isinstance(value, list) else value

        return copy(value, len(path))

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, start: Any, path: Path) -> list[Any]:
        items: list[Any] = []
        open_brackets = 0  # YAML splits [max(a, b), x] at every comma
        for event in self._children():
            value = self._node(event, (*path, len(items)))
            if open_brackets > 0 and isinstance(value, str):
                items[-1] += f", {value}"
            else:
                items.append(value)
                open_brackets = 0
            open_brackets += _unclosed(event) if start.flow_style else 0
        return items

    def _mapping(self, start: Any, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; quote a value that holds { } or [ ]")
            key, value_event = event.value, next(self._events)
            if key in own:
                raise self._error(event, f"the key '{key}' is given twice")
            if start.flow_style and _unclosed(value_event) > 0:
                problem = f"within {{ }}, a comma ends the value '{value_event.value}'"
                raise self._error(value_event, f"{problem}; put quotes around the whole value")
            self._result.lines[*path, key] = _line(event)
            own[key] = self._node(value_event, (*path, key))
        inherited = own.pop("<<", [])
        merged: dict[str, Any] = {}
        for mapping in reversed(inherited if isinstance(inherited, list) else [inherited]):
            if not isinstance(mapping, dict):
                raise self._error(start, "only mappings can be merged with <<")
            merged |= mapping
        return merged | own


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _unclosed(event: Any) -> int:
    is_plain = isinstance(event, yaml.ScalarEvent) and event.style is None
    return int(event.value.count("(") - event.value.count(")")) if is_plain else 0
