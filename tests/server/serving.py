"""A running `spillway serve` on a free port of the loopback interface."""

import http.client
import json
import re
import socket
import subprocess
import time
from pathlib import Path

import openai
from programs import CPU_KERNELS, SPILLWAY, command


class Server:
    def __init__(
        self, model, *flags, kernels=CPU_KERNELS, until="Serving", program=SPILLWAY, **options
    ):
        """Returns at the line of the log that starts with `until`."""
        words = [program, *command("serve", model, "--port", 0, *flags, kernels=kernels)[1:]]
        # The pipe has room for a line about each request.
        self.process = subprocess.Popen(
            words, stderr=subprocess.PIPE, text=True, pipesize=1 << 20, **options
        )
        self.port = int(re.search(r"http://127.0.0.1:(\d+)", self.await_line(until))[1])
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key="unset",
            max_retries=0,
            timeout=60,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.close()
        self.process.terminate()
        try:
            log = self.process.communicate(timeout=30)[1]
        finally:
            self.process.kill()
        assert self.process.returncode == 0, log

    def await_line(self, start):
        log = ""
        while not (line := self.process.stderr.readline()).startswith(start):
            assert line, log
            log += line
        return line

    def final_log(self, status):
        """Waits for the server to exit by itself."""
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        with self.client, self.process:
            log = self.process.stderr.read()
        assert self.process.returncode == status, log
        return log

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024

    def complete(self, prompt, **parameters):
        parameters = {"model": "any", "temperature": 0, "max_tokens": 20} | parameters
        return self.client.completions.create(prompt=prompt, **parameters)

    def chat(self, messages, **parameters):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        parameters = {"model": "any", "temperature": 0} | parameters
        return self.client.chat.completions.create(messages=messages, **parameters)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def start(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
        )
        return connection

    def fetch(self, *request, **options):
        """The response, with its body as `text`."""
        connection = self.start(*request, **options)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def metrics(self):
        lines = self.fetch("GET", "/metrics", headers=self.client.auth_headers).text.splitlines()
        pairs = (line.removeprefix("spillway_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    def await_metric(self, name, value):
        deadline = time.monotonic() + 60
        while self.metrics().get(name) != value:
            assert time.monotonic() < deadline, f"{name} never reached {value}"
            time.sleep(0.01)
