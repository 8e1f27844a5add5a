"""A sample, as a job describes it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from reweightkit.expr import Formula
from reweightkit.record import OneOrMany, Record

Location = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Defines = Annotated[dict[str, Formula], BeforeValidator(lambda value: value or {})]


class Part(Record):
    """Files that share a tree, a cut and a weight. A list of these is a sample too."""

    files: Annotated[list[Location], OneOrMany] = Field(
        min_length=1,
        description="Paths, globs, `@list.txt` or root:// URLs, each with `:Dir/Tree` if need be.",
    )
    tree: str | None = Field(None, description="The tree; optional where a file holds one.")
    cut: Formula | None = Field(None, description="Which rows count.")
    weight: Formula | None = Field(None, description="Each row's weight, of either sign.")
    friends: Annotated[list[Location], OneOrMany] = Field(
        [], description="Row-aligned branches: one file for all inputs, or a template."
    )
    define: Defines = Field({}, description="Names for expressions; they win over branches.")
    event_id: Annotated[list[Formula], OneOrMany] = Field(
        [], description="What identifies an event, so that its candidates share a fold."
    )
    base: Location = Field(".", description="The folder that `{path}` in a template starts from.")
    trust_friends: bool = Field(
        False, description="Accept friends whose provenance names other files, as after `hadd`."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_file_name(cls, data: Any) -> Any:
        return {"files": data} if isinstance(data, str) else data


Sample = Annotated[list[Part], OneOrMany, Field(min_length=1)]
