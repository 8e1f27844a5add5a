"""Hadronic Z decays from Pythia 8, as event shapes. usage: FILE EVENTS SEED [SETTING...]"""

import sys

import numpy as np
import pythia8
import uproot

LEP = [
    "Print:quiet = on",
    "Beams:idA = 11",
    "Beams:idB = -11",
    "Beams:eCM = 91.1876",
    "PDF:lepton = off",
    "Random:setSeed = on",
    "WeakSingleBoson:ffbar2gmZ = on",
    "23:onMode = off",
    "23:onIfAny = 1 2 3 4 5",
]


def shapes(event):
    v = np.array(
        [
            (q.px(), q.py(), q.pz(), q.e(), q.isCharged(), q.idAbs())
            for q in event
            if q.isFinal() and q.isVisible()
        ]
    )
    p, e, charged, kind = v[:, :3], v[:, 3], v[:, 4] > 0, v[:, 5]
    if charged.sum() < 4:
        return None
    size = np.linalg.norm(p, axis=1)
    values, vectors = np.linalg.eigh(p.T @ (p / size[:, None]) / size.sum())
    axis = vectors[:, 2]
    for _ in range(3):
        axis = np.sign(p @ axis) @ p
        axis /= np.linalg.norm(axis)
    along = p @ axis
    across, halves = np.sqrt(np.maximum(size**2 - along**2, 0)), (along > 0, along <= 0)
    mass = sorted(max(e[h].sum() ** 2 - (p[h].sum(0) ** 2).sum(), 0) / e.sum() ** 2 for h in halves)
    broad = sorted(across[h].sum() / 2 / size.sum() for h in halves)
    return {
        "n_charged": charged.sum(),
        "n_photons": (kind == 22).sum(),
        "n_protons": (kind == 2212).sum(),
        "one_minus_thrust": 1 - np.abs(along).sum() / size.sum(),
        "heavy_mass": mass[1],
        "light_mass": mass[0],
        "wide_broadening": broad[1],
        "narrow_broadening": broad[0],
        "d_parameter": 27 * values.prod(),
        "leading_x": size[charged].max() / 45.6,
        "charged_share": e[charged].sum() / e.sum(),
        "mean_xi": np.log(45.6 / size[charged]).mean(),
    }


name, n, seed, *settings = sys.argv[1:]
generator = pythia8.Pythia("", False)
for setting in [*LEP, f"Random:seed = {seed}", *settings]:
    generator.readString(setting)
generator.init()
rows = []
while len(rows) < int(n):
    if generator.next() and (row := shapes(generator.event)):
        rows.append(row)
columns = {k: np.array([r[k] for r in rows], "i4" if k.startswith("n_") else "f4") for k in rows[0]}
with uproot.recreate(name, compression=uproot.ZLIB(9)) as file:
    file.mktree("events", {k: v.dtype for k, v in columns.items()}).extend(columns)
