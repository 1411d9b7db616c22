"""Sends a server thousands of mixed requests, abandons a quarter, and prints its memory.

Usage: server_memory.py [--requests N] [--clients N] -- build/bin/spillway serve -m MODEL [FLAG...]
"""

import argparse
import contextlib
import http.client
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from loopback_server import running_server

WORDS = ["Tom", "Lily", "saw", "found", "a", "the", "big", "red", "dog", "ball", "and", "ran"]
REPORTS = 10


def send_request(port: int, number: int) -> None:
    draw = random.Random(number)
    abandons = number % 4 == 0
    body = {
        "prompt": " ".join(draw.choices(WORDS, k=draw.randint(4, 60))),
        "max_tokens": 400 if abandons else draw.randint(4, 40),
        "stream": number % 3 != 0,
        "logprobs": draw.choice([None, 5]),
        "seed": number,
    }
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as server:
        server.request("POST", "/v1/completions", json.dumps(body))
        if abandons and not body["stream"]:
            return
        response = server.getresponse()
        text = response.readline() if abandons else response.read()
        if response.status != 200 or b'{"error"' in text:
            sys.exit(f"request {number} failed: {text.decode()}")


def describe(process: Path) -> str:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    resident_mib = int(status["VmRSS"].split()[0]) / 1024
    descriptors = len(list((process / "fd").iterdir()))
    return f"{resident_mib:12.1f} {int(status['Threads']):8} {descriptors:12}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()

    with running_server(options.command) as (pid, port):
        print("requests resident MiB  threads  descriptors")
        step = max(1, options.requests // REPORTS)
        with ThreadPoolExecutor(options.clients) as clients:
            for done in range(step, options.requests + 1, step):
                list(clients.map(partial(send_request, port), range(done - step, done)))
                print(f"{done:8} {describe(Path(f'/proc/{pid}'))}", flush=True)


if __name__ == "__main__":
    main()
