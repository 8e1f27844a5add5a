"""The `index.html` of a plots folder: one file that loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from reweightkit.report.base import Block, Note, Report, Table, cell_text

NAME = "index.html"
# The start of every index, by which an earlier one is told from somebody's own page.
SIGNATURE = '<!DOCTYPE html>\n<html lang="en" data-generator="reweightkit">'

_HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {font: 15px/1.45 system-ui, sans-serif; color: #1b1b1f; background: white; margin: 1.5em 2em}
p {max-width: 62em}
nav a {margin-right: 1.2em}
h2 {border-bottom: 1px solid #ccc; margin-top: 1.6em}
table {border-collapse: collapse; margin: 1.4em 0; font-variant-numeric: tabular-nums}
caption {text-align: left; font-weight: 600; padding-bottom: .3em; white-space: nowrap}
th, td {padding: .15em .7em; text-align: right; border-bottom: 1px solid #e4e4e8; white-space: pre-wrap}
th:first-child, td:first-child {text-align: left}
.good, .warning, .bad {padding: .3em .7em; border-left: 4px solid}
.good {border-color: #2a8a43} .warning {border-color: #f89c20} .bad {border-color: #e42536}
.plots {display: grid; grid-template-columns: repeat(auto-fill, minmax(420px, 1fr)); gap: 1.5em}
figure {margin: 0} .wide {grid-column: 1 / -1; max-width: 1400px} img {max-width: 100%}
figcaption {font-size: 13px; color: #444; overflow-wrap: anywhere}
</style>"""  # noqa: E501


class Picture(NamedTuple):
    """A saved plot, as the index shows it."""

    file: str  # in the index's folder
    preview: bytes  # as PNG
    caption: str
    section: str
    is_wide: bool  # several panels side by side


def index_page(report: Report, pictures: Sequence[Picture], notes: Sequence[Note] = ()) -> str:
    """The report as the terminal shows it, then `notes` on the plots, then every plot."""
    sections: dict[str, list[Picture]] = {}
    for picture in pictures:
        sections.setdefault(picture.section or "Plots", []).append(picture)
    title = escape(f"reweightkit {report.command}")
    links = (f'<a href="#plots{k}">{escape(name)}</a>' for k, name in enumerate(sections))
    lines = [SIGNATURE, "<head>", _HEAD, f"<title>{title}</title>", "</head>", "<body>"]
    lines += [f"<h1>{title}</h1>", "<nav>", *links, "</nav>"]
    failure = [Note(f"Failed: {report.failure}", "bad")] if report.failure else []
    for block in [*failure, *report.sample_blocks(), *report.blocks(), *notes]:
        lines += _block(block)
    for k, (name, mine) in enumerate(sections.items()):
        lines += [f'<h2 id="plots{k}">{escape(name)}</h2>', '<div class="plots">']
        lines += [*map(_figure, mine), "</div>"]
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    return "\n".join([*lines, f"<p><small>{escape(versions)}</small></p>", "</body></html>\n"])


def _block(block: Block) -> Iterator[str]:
    if not isinstance(block, Table):
        yield f'<p class="{block.tone}">{escape(block.text)}</p>'
        return
    yield f"<table><caption>{escape(block.title)}</caption>"
    for tag, row in (("th", block.header), *(("td", row) for row in block.rows)):
        yield f"<tr>{''.join(f'<{tag}>{escape(cell_text(cell))}</{tag}>' for cell in row)}</tr>"
    yield "</table>"


def _figure(picture: Picture) -> str:
    file, source = escape(picture.file), b64encode(picture.preview).decode()
    return (
        ('<figure class="wide">' if picture.is_wide else "<figure>")
        + f'<a href="{file}"><img src="data:image/png;base64,{source}" alt="{file}"></a>'
        f'<figcaption><a href="{file}">{file}</a>. {escape(picture.caption)}</figcaption></figure>'
    )
