import json

import awkward as ak

from reweightkit.expr import Scope
from reweightkit.models import file
from support import REPO


def test_a_model_of_version_1_keeps_the_indices_that_it_was_trained_on():
    fields = json.loads((REPO / "tests/models/fixtures/v1/bins.json").read_text())
    del fields["checksum"]
    fields["define"] = {"hard": "pt > 30", "total": "Sum$(pt[hard]) + Sum$(pt[pt > 30]) + pt[0]"}
    model, _ = file.loads(json.dumps(fields).encode(), "old.json")
    scope = Scope({"pt": ak.Array([[50.0, 40.0, 1.0]])}, model.define, 1)
    assert scope.numbers("total") == 2 * (40 + 40 + 50) + 50
