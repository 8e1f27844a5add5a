"""The inputs of speed.py: a kind of sample that no method was tuned to, in several shapes."""

from pathlib import Path

import awkward as ak
import numpy as np
import uproot

FEATURES = [f"x{j}" for j in range(11)]
BASKET = 100_000


def draw(n, rng, kind, width=11):
    """Correlated, skewed features. `target` is distorted; `data` is that under a background."""
    label = rng.random(n) < 0.4 if kind == "data" else np.full(n, kind == "target")
    mass = np.where(label, rng.normal(5280, 15, n), 5150 - 300 * np.log1p(-0.632 * rng.random(n)))
    z = rng.standard_normal((width, n), np.float32)
    z[:4] += np.outer([0.4, -0.25, 0.15, 0.1], label)
    z[4] *= 1 + 0.15 * label
    z[5] += 0.2 * z[0] * label
    z[1:] = 0.9 * z[1:] + 0.4 * z[:-1]
    z[::3] = np.exp(0.6 * z[::3])
    columns = {f"x{j}": values for j, values in enumerate(z)}
    return columns | {
        "x2": np.round(40 * np.exp(0.4 * z[2])).astype(np.int32),
        "mass": mass,
        "label": label.astype(np.int32),
        "run": rng.integers(0, 20, n, np.int32),
    }


def _write(path, chunks, compression):
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".tmp")
    with uproot.recreate(partial, compression=compression) as file:
        tree = None
        for chunk in chunks:
            if tree is None:
                types = {name: ak.Array(values[:0]).type.content for name, values in chunk.items()}
                tree = file.mktree("events", types)
            tree.extend(chunk)
    partial.rename(path)


def _write_parquet(path, chunks):
    """With pyarrow's defaults: snappy, dictionaries, and a million rows in a group."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    tables = (ak.to_arrow_table(ak.Array(chunk), extensionarray=False) for chunk in chunks)
    pq.write_table(pa.concat_tables(tables), partial := path.with_suffix(".tmp"))
    partial.rename(path)


def ntuple(kind, n, *, width=11, codec="zlib", jagged=False, spare=0, number=0):
    """The name of a file with these properties, written below the working directory if new.

    The `codec` "parquet" stands for that format.
    """
    path = Path(f"{kind}_{n}_{width}_{codec}_{int(jagged)}_{spare}") / f"{number}.root"
    rng = np.random.default_rng([("original", "target", "data").index(kind), n, number])

    def chunks():
        for start in range(0, n, BASKET):
            columns = draw(size := min(BASKET, n - start), rng, kind, width)
            if jagged:
                counts = rng.poisson(4, size)
                columns["jet_pt"] = ak.unflatten(rng.exponential(30, counts.sum()), counts)
            yield columns | {f"spare{j}": columns["x0"] for j in range(spare)}

    if codec == "parquet":
        path = path.with_suffix(".parquet")
        if not path.exists():
            _write_parquet(path, chunks())
    elif not path.exists():
        _write(path, chunks(), getattr(uproot, codec.upper())(1))
    return str(path)
