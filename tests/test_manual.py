"""What `make docs` and the doctests leave out: links from outside the site, and commands for the shell."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from markdown.extensions.toc import slugify

from tests.support.broker import free_port

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("consumers/*/*.md")], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_from_outside_the_site_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings], f"{path}#{anchor}"


def test_the_pages_that_the_code_names_exist():
    named = {
        name
        for path in ROOT.glob("streamcp/**/*.py")
        for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))
    }
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_tutorial_goes_from_a_log_to_a_page(broker, tmp_path):
    """STREAMCP_TEST_BIN names the folder of another install's commands."""
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (ROOT / "docs/live-pipeline.md").read_text("utf-8"), re.MULTILINE | re.DOTALL
    )
    script = "".join(blocks).replace("localhost:9092", broker).replace("8099", str(free_port()))
    script = script.replace('name = "trips"', f'name = "t{uuid.uuid4().hex[:10]}"')
    commands = os.environ.get("STREAMCP_TEST_BIN") or Path(sys.executable).parent
    with (tmp_path / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{commands}{os.pathsep}{os.environ['PATH']}"},
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
    try:
        status = shell.wait(280)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    said = (tmp_path / "said").read_text()
    assert status == 0, said
    assert "Verdict: kept." in said and "PAGE: under_coverage Regions missed" in said
    assert ": broken\n" in said and "exit status 3" in said
    prediction = json.loads(re.search(r'^\{"id".*', said, re.MULTILINE)[0])
    assert prediction["seq"] >= 3000 and not prediction["warming_up"]
