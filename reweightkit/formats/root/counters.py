"""One bin of a histogram that counts events, as in a cut flow."""

import re

from reweightkit.errors import JobError, suggest
from reweightkit.formats.files import decoding
from reweightkit.formats.root.histograms import bin_sums
from reweightkit.formats.root.rootfile import open_root
from reweightkit.storage import remote


def bin_content(location: str, name: str, which: str) -> float | None:
    """A bin of the TH1 `name`, by its label or ROOT's number; None if there is no such TH1."""
    label = remote.redact(location)
    with open_root(location) as directory, decoding(label):
        if not re.fullmatch(r"TH1[CSILFD]", directory.classnames(cycle=False).get(name, "")):
            return None
        histogram = directory[name]
        contents = bin_sums(histogram, f"{label}:{name}")[0]
        labels = histogram.member("fXaxis").member("fLabels") or []
        bins = {str(text): text.member("@fUniqueID") for text in labels}
    number = bins.get(which, int(which) if which.isdecimal() else None)
    if number is None or number >= len(contents):
        raise JobError(
            f"{label}:{name} has bins 1 to {len(contents) - 2}, and none called "
            f"'{which}'{suggest(which, bins)}"
        )
    return float(contents[number])
