"""`inspect`: describe a model, or a file's trees, branches and provenance."""

from reweightkit.formats import contents_of, format_by_content, format_by_suffix
from reweightkit.models import file as model_file
from reweightkit.models.events import describe_category
from reweightkit.report.base import Report
from reweightkit.report.inspect import FileDescription, ModelDescription, TreeDescription
from reweightkit.storage import paths, remote


def run(file: str) -> Report:
    """Describe a model, or the trees and the provenance of a ROOT or Parquet file."""
    place = paths.split_tree(paths.expand(file))
    name = remote.redact(place.location)
    if format_by_suffix(name) or format_by_content(place.location):
        return _describe_file(place)
    model, checksum = model_file.loads(paths.read_bytes(place.location, model_file.MAX_BYTES), name)
    shown = {
        "kind",
        "format_version",
        "features",
        "define",
        "cut",
        "settings",
        "samples",
        "summary",
    }
    return ModelDescription(
        checksum=checksum,
        branches=[model.branch + output.suffix for output in model.outputs()],
        categories=[describe_category(model.categories, v) for v in model.category_values if v],
        **model.model_dump(include=shown),
    )


def _describe_file(place: paths.Place) -> FileDescription:
    contents = contents_of(place.location, place.tree)
    trees = [
        TreeDescription(
            name=source.name,
            kind=source.kind,
            entries=source.entries,
            branches=source.types(),
            weight=source.weight,
            index=list(source.index),
            is_reshuffled=source.is_reshuffled,
        )
        for source in contents.sources
    ]
    for source in contents.sources:
        source.close()
    return FileDescription(
        uuid=contents.uuid,
        trees=trees,
        other_objects=contents.other_objects,
        provenance=contents.provenance,
    )
