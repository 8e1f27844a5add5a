"""ROOT files: trees in, friends and copies out, and histograms."""

from reweightkit.formats.files import File, decoding
from reweightkit.formats.provenance import KEY, Provenance
from reweightkit.formats.root.rootfile import open_root, records_in
from reweightkit.formats.root.tree import RootTree, trees_in
from reweightkit.formats.root.writer import RootCopy, RootFriend
from reweightkit.formats.sink import Sink
from reweightkit.formats.source import Contents, Source


def open_source(file: File, name: str | None, or_only: bool) -> Source:
    return RootTree(file, name, or_only=or_only)


def sink(mode: str) -> Sink:
    return RootCopy() if mode == "copy" else RootFriend()


def records(file: File) -> list[Provenance]:
    return records_in(open_root(file))


def contents(file: File, name: str | None) -> Contents:
    directory = open_root(file)
    with decoding(file.label):
        trees = trees_in(directory)
        others = {
            path: kind
            for path, kind in directory.classnames(cycle=False).items()
            if path not in (*trees, KEY) and not kind.startswith("TDirectory")
        }
        sources: list[Source] = [RootTree(file, path) for path in ([name] if name else trees)]
        provenance = Provenance.merged(records_in(directory))
        return Contents(str(directory.file.uuid), sources, others, provenance)
