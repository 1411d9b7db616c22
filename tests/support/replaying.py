"""`spillway replay`, for the tests that record routing."""

import json

from programs import SPILLWAY, run


def replayed(trace, percent, *flags):
    done = run([SPILLWAY, "replay", trace, "--cached", f"{percent}%", "--json", *flags])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
