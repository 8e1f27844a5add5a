"""`export`: write a model as a C++ header."""

from pathlib import PurePosixPath

from reweightkit.errors import JobError
from reweightkit.export.header import MARK, Header
from reweightkit.export.text import checked_namespace, namespace_for
from reweightkit.models import file as model_file
from reweightkit.report.base import Block, Figures, Note, Report, Table
from reweightkit.storage import paths, remote
from reweightkit.storage.staging import Staging, check_target, exists


class Exported(Figures):
    function: str
    arguments: list[str]
    branch: str


class ExportReport(Report):
    command: str = "export"
    functions: list[Exported]
    notes: list[str]

    def blocks(self) -> list[Block]:
        rows = [(f"{f.function}({', '.join(f.arguments)})", f.branch) for f in self.functions]
        table = Table("Functions", ("call", "gives"), rows)
        return [table, *(Note(text, "warning") for text in self.notes)]


def run(model: str, output: str, namespace: str | None = None, force: bool = False) -> Report:
    source, target = paths.expand(model), paths.expand(output)
    stem = PurePosixPath(remote.redact(target)).stem
    namespace = namespace_for(stem) if namespace is None else checked_namespace(namespace)
    content = paths.read_bytes(source, model_file.MAX_BYTES)
    _check(source, target, force)
    header = Header(*model_file.loads(content, remote.redact(source)), namespace)
    with Staging() as staging:
        staging.write(target, header.text().encode("ascii"))
        staging.commit()
    functions = [
        Exported(function=f"{v.namespace}::{f.name}", arguments=v.arguments, branch=f.branch)
        for v in header.variants
        for f in v.functions
    ]
    return ExportReport(functions=functions, notes=list(header.notes()), written=staging.written)


def _check(source: str, target: str, force: bool) -> None:
    name = remote.redact(target)
    if paths.identity(source) == paths.identity(target):
        raise JobError(f"{name} is the model itself, so it cannot be written")
    check_target(target, is_root=False, force=True)
    start = b"" if force or not exists(target) else paths.read_bytes(target, len(MARK))
    if start and not start.startswith(MARK.encode()):
        raise JobError(f"{name} exists and is not an earlier header; replace it with --force")
