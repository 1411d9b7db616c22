"""A server on a free port of the loopback interface."""

import http.client
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager


def show_warnings(log: Iterable[str]) -> None:
    """Reads the log to its end, since a full pipe would hold the server up."""
    sys.stderr.writelines(line for line in log if line.startswith("warning"))


@contextmanager
def running_server(command: list[str]) -> Iterator[tuple[int, int]]:
    """Gives its process id and its port."""
    command = [*command, "--host", "127.0.0.1", "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as log_reader,
    ):
        try:
            for line in server.stderr or []:
                print(line, end="", file=sys.stderr)
                if address := re.match(r"Serving .*:(\d+)/v1", line):
                    break
            else:
                sys.exit("the server did not start")
            log_reader.submit(show_warnings, server.stderr or [])
            yield server.pid, int(address[1])
        finally:
            server.terminate()


def fetch(port: int, path: str, body: object = None) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=3600)) as server:
        server.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = server.getresponse()
        text = response.read().decode()
    if response.status != 200:
        sys.exit(text)
    return text
