import json
import subprocess
from pathlib import Path

import pytest
from programs import SPILLWAY, data_file


@pytest.fixture(scope="session")
def drive():
    """Runs one case of driver.cpp."""
    data_file("vocab")
    program = Path(SPILLWAY).with_name("grammar-driver")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], encoding="utf-8", **pipes) as driver:

        def run(**case):
            print(json.dumps(case), file=driver.stdin, flush=True)
            return json.loads(driver.stdout.readline())

        yield run
