"""The examples in the first release's manual still give what it printed."""

import doctest
import subprocess
from pathlib import Path

import pytest

PAGES = ("library", "events", "alerts", "exact", "binary", "binary-bounds")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_its_examples_run(page):
    shown = subprocess.run(["git", "show", f"8279b1c:{page}"], cwd=Path(__file__).parent, capture_output=True)
    if shown.returncode:
        pytest.skip("this checkout lacks the history of release 1.0.0")
    examples = doctest.DocTestParser().get_doctest(shown.stdout.decode(), {}, page, page, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(
        examples
    )
    assert tried and not failed
