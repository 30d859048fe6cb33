"""Estimators that any release pickled still open, score and go on learning."""

import pickle
import pickletools
from pathlib import Path

import pytest

RECORDS = {
    f"{file.stem}-{number}": record
    for file in sorted((Path(__file__).parent / "stored").glob("*.pickle"))
    for number, record in enumerate(pickle.loads(file.read_bytes()))
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_stored_estimator_opens_whole(name):
    record = RECORDS[name]
    words = {word for _, word, _ in pickletools.genops(record["pickle"]) if isinstance(word, str)}
    assert {word for word in words if word.startswith(("fastem", "sklearn"))} == {"fastem"}

    model, data = pickle.loads(record["pickle"]), record["data"]
    assert model.get_params().keys() <= vars(model).keys()
    assert model.score(*data) == pytest.approx(record["score"], rel=1e-6)
    if "score after partial_fit" in record:
        expected = record["score after partial_fit"]
        assert model.partial_fit(*data).score(*data) == pytest.approx(expected, rel=1e-4)
