"""How new branches are compressed."""

from typing import Any

import cramjam
import uproot


class _QuickLZ4(uproot.LZ4):  # type: ignore[misc]
    """Weights shrink by a few percent at best, so the search for repeats gives up early."""

    code_pair = (uproot.const.kLZ4, 1)

    def compress(self, data: bytes) -> Any:
        return cramjam.lz4.compress_block(data, mode="fast", acceleration=32, store_size=False)


DATA_CODEC = _QuickLZ4(1)  # the fastest codec that has a checksum
