"""Each fuzz harness still works, on its starting corpus and a few changes, without atheris."""

from importlib import import_module
from random import Random

import pytest

from support import ROOT

NAMES = sorted(file.stem for file in (ROOT / "fuzz").glob("fuzz_*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_a_harness_gets_deep_and_meets_refusals(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "fuzz")
    harness, rng = import_module(name), Random(0)
    corpus = harness.corpus()
    assert sum(map(harness.check, corpus)) > len(corpus) / 3
    changed = [harness.mutate(rng.choice(corpus), rng) for _ in range(25)]
    assert False in [harness.check(data) for data in [*filter(None, changed), b"\xff("]]
