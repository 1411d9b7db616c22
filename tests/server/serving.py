"""A running `spillway serve` on a free port of the loopback interface."""

import http.client
import json
import re
import socket
import subprocess
import time

import openai
from programs import CPU_KERNELS, command


class Server:
    def __init__(self, model, *flags, env=None, kernels=CPU_KERNELS):
        words = command("serve", model, "--port", 0, *flags, kernels=kernels)
        self.process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=env)
        log = ""
        while not (
            address := re.search(r"^Serving .* at (http://127.0.0.1:(\d+)/v1)", log, re.MULTILINE)
        ):
            line = self.process.stderr.readline()
            assert line, log
            log += line
        self.port = int(address[2])
        self.client = openai.OpenAI(
            base_url=address[1],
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
        lines = self.fetch("GET", "/metrics").text.splitlines()
        pairs = (line.removeprefix("spillway_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    def await_metric(self, name, value):
        deadline = time.monotonic() + 60
        while self.metrics().get(name) != value:
            assert time.monotonic() < deadline, f"{name} never reached {value}"
            time.sleep(0.01)
