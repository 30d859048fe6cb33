"""The public classes show their source, and their pickles name no inner module."""

import inspect
import pickle
import re

import pytest

import fastem

CLASSES = [name for name in fastem.__all__ if inspect.isclass(getattr(fastem, name))]


class Subclass(fastem.GaussianMixture):
    pass


@pytest.mark.parametrize("name", CLASSES)
def test_inspect_finds_the_source(name):
    assert re.search(rf"^class {name}\b", inspect.getsource(getattr(fastem, name)), re.MULTILINE)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_pickles_come_back_whole(protocol):
    models = fastem.PPCA(3), fastem.ConjugatePrior(0.5), Subclass(2)
    assert b"fastem." not in pickle.dumps(models, protocol)
    for one in (*models, fastem.CollapseWarning("why")):
        assert repr(pickle.loads(pickle.dumps(one, protocol))) == repr(one)
