"""Usage: plot.py speed-by-vram.json OUT.svg"""

import json
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure


def main() -> None:
    points = json.loads(Path(sys.argv[1]).read_text())
    sizes = [point["vram_gib"] for point in points]
    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(sizes, [point["measured"] for point in points], "o-", label="measured")
    axes.plot(sizes, [point["planned"] for point in points], "x--", label="predicted by plan")
    axes.set(xlabel="VRAM, GiB", ylabel="decoding, tokens per second", xticks=sizes, ylim=0)
    axes.set_title("Llama 3.1 70B Q4_K_M, random weights")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
