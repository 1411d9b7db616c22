import json
from pathlib import Path

import pytest

FIXTURE = json.loads(Path(__file__).with_name("xgrammar_masks.json").read_text("utf-8"))


@pytest.mark.parametrize("entry", FIXTURE)
def test_masks_are_those_of_xgrammar(drive, entry):
    assert drive(**entry["case"])["masks"] == entry["masks"]
