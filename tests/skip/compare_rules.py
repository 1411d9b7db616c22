"""Usage: compare_rules.py PROFILE -m MODEL -f TEXT [FLAGS...]

Prints a profile's perplexity beside the cosine rule's, on the chunks that the profile was tested
on. Exits with 1 unless the profile is better at every point. Between whole layers, the logarithm of
the cosine rule's perplexity is interpolated.
"""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

SPILLWAY = os.environ.get("SPILLWAY_PROGRAM", Path(__file__).resolve().parents[2] / "spillway")


def measure(name, layers, flags):
    rule = f"policies.skip={{plugin: skip-policy, options: {{layers: {layers}}}}}"
    return json.loads(subprocess.check_output([SPILLWAY, name, "--json", "--set", rule, *flags]))


def cosine_curve(profile, flags):
    """(bytes skipped, perplexity) for 0, 1, 2 and more layers, as far as the profile reaches."""
    at = flags.index("-f")
    model_flags = flags[:at] + flags[at + 2 :]
    chunks = ["-c", str(profile["context"]), "--chunks", str(profile["test_chunks"])]

    def weight_bytes(layers):
        return sum(measure("plan", layers, model_flags)["bytes"].values())

    whole = weight_bytes(0)
    curve = [(0, profile["perplexity"])]
    while curve[-1][0] < profile["points"][-1]["bytes"]:
        scored = measure("perplexity", len(curve), flags + chunks)
        curve.append((whole - weight_bytes(len(curve)), scored["perplexity"]))
    return curve


def interpolate(curve, skipped):
    after = next(index for index, point in enumerate(curve) if point[0] >= skipped)
    (start, low), (end, high) = curve[after - 1 : after + 1]
    return low * math.pow(high / low, (skipped - start) / (end - start))


def main(path, *flags):
    profile = json.loads(Path(path).read_text())
    curve = cosine_curve(profile, list(flags))
    print("cosine rule:", ", ".join(f"{size / 1e6:.1f} MB {score:.2f}" for size, score in curve))
    print("MB skipped  calibrated  cosine rule")
    losses = 0
    for point in profile["points"]:
        rival = interpolate(curve, point["bytes"])
        print(f"{point['bytes'] / 1e6:10.1f}{point['perplexity']:12.2f}{rival:13.2f}")
        losses += not point["perplexity"] < rival
    if losses:
        print(f"The cosine rule is better at {losses} of {len(profile['points'])} points.")
    return losses > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if "-f" in sys.argv[2:] else __doc__)
