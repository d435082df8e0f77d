"""The public surface may grow, and never shrinks."""

import pytest

from tests.compatibility.driving import FIXTURES
from tests.compatibility.surface import surface


@pytest.mark.parametrize("listing", sorted(FIXTURES.glob("*/surface.txt")), ids=lambda path: path.parent.name)
def test_nothing_that_was_public_is_gone(listing):
    promised = set(listing.read_text().splitlines())
    assert {name.split()[0] for name in promised} >= {
        "name",
        "argument",
        "setting",
        "flag",
        "field",
        "metric",
    }
    assert sorted(promised - surface()) == []
