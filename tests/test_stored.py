"""What any release pickled still opens whole: estimators score and go on learning."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

RECORDS = {
    f"{file.stem}-{number}": record
    for file in sorted((Path(__file__).parent / "stored").glob("*.pickle"))
    for number, record in enumerate(pickle.loads(file.read_bytes()))
}
RESULTS = [name for name, record in RECORDS.items() if "attributes" in record]


@pytest.mark.parametrize("name", [name for name in RECORDS if name not in RESULTS])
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


@pytest.mark.parametrize("name", RESULTS)
def test_a_stored_result_opens_whole(name):
    record = RECORDS[name]
    result = pickle.loads(record["pickle"])
    assert repr(result)
    for attribute, expected in record["attributes"].items():
        found = getattr(result, attribute)
        if attribute == "table_":
            found, expected = ({n: t[n] for n in expected.dtype.names} for t in (found, expected))
        if attribute == "covariance":  # a product, whose last bits are the machine's
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-15)
        else:
            np.testing.assert_equal(found, expected)
    if "score" in record:
        assert result.best_.score(*record["data"]) == pytest.approx(record["score"], rel=1e-6)
    if "rows" in record:
        np.testing.assert_equal([tuple(row) for row in result.rows], record["rows"])
        assert "covariances[x2, x2]" in result._repr_html_()
