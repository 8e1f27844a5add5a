"""`inspect`: describe a model, or a ROOT file's trees, branches and provenance."""

from reweightkit.formats.provenance import KEY, Provenance
from reweightkit.formats.root.rootfile import decoding, open_root
from reweightkit.formats.root.tree import Tree, trees_in
from reweightkit.models import file as model_file
from reweightkit.models.events import describe_category
from reweightkit.report.base import Report
from reweightkit.report.inspect import FileDescription, ModelDescription, TreeDescription
from reweightkit.storage import paths, remote


def run(file: str) -> Report:
    place = paths.split_tree(paths.expand(file))
    name = remote.redact(place.location)
    if name.endswith(".root") or paths.read_bytes(place.location, 3) == b"root":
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
    with open_root(place.location) as directory, decoding(remote.redact(place.location)):
        kinds, trees = trees_in(directory), []
        for name in [place.tree] if place.tree else kinds:
            tree = Tree(place.location, name)
            branches = tree.types()
            tree.close()
            kind = kinds.get(tree.name, "")
            trees.append(
                TreeDescription(name=tree.name, kind=kind, entries=tree.entries, branches=branches)
            )
        others = {
            name: kind
            for name, kind in directory.classnames(cycle=False).items()
            if name not in (*kinds, KEY) and not kind.startswith("TDirectory")
        }
        return FileDescription(
            uuid=str(directory.file.uuid),
            trees=trees,
            other_objects=others,
            provenance=Provenance.read(directory),
        )
