"""Soaks a server with agents on its three APIs, and checks every answer and its memory.

The server's experts and cached state spill to RAM and to the drive, its reads fail now and then,
and agents hang up. A second server, with every weight resident and no cache, gives the reference.
It needs the tests' build, for the plugin that fails. The exit status is 1 if any check fails.
"""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness import ROOT
from loopback_server import fetch, running_server
from soak_apis import CHAT, MESSAGES, RESPONSES, TEMPLATE, TOOL, Api, Json, error_of, logprobs_of

APIS = [CHAT, MESSAGES, RESPONSES]
WORDS = ["open", "read", "the", "file", "test", "fails", "line", "fix", "build", "and", "why", "it"]
INJECTED = "was made to fail"
HANG_UP_SHARE = 0.15
MOST_TRIES = 20
PERIODS = 6  # of the table of memory; the first is for warming up
MOST_GROWTH_MIB = 1.0
# They alone give a token the same logits whatever shares its pass.
CPU_KERNELS = ["kernels.device.plugin=kernels-cpu", "kernels.device.options.threads=1"]
SPILLING = [
    "tiers.device={experts: 2MiB, state: 2MiB}",
    "tiers.host={experts: 2MiB, state: 6MiB}",
    "tiers.warm_start=false",
]


@dataclass
class Answer:
    text: str = ""
    logprobs: list[float] = field(default_factory=list)
    error: str | None = None
    whole: bool = True

    def agrees_with(self, reference: "Answer", api: Api) -> bool:
        logprobs = reference.logprobs if api is CHAT else []
        if self.whole:
            return (self.text, self.logprobs) == (reference.text, logprobs)
        return (
            reference.text.startswith(self.text) and logprobs[: len(self.logprobs)] == self.logprobs
        )


def ask(port: int, api: Api, body: Json, hang_up_after: int | None = None) -> Answer:
    """Hangs up after so many events, or hundredths of a second if it is no stream."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as server:
        server.request("POST", api.path, json.dumps(body))
        if hang_up_after is not None and not body.get("stream"):
            time.sleep(hang_up_after / 100)
            return Answer(whole=False)
        response = server.getresponse()
        if response.status != 200 or not body.get("stream"):
            whole = json.load(response)
            if error := error_of(whole):
                return Answer(error=error, whole=False)
            return Answer(api.text(whole), logprobs_of(whole))
        answer = Answer()
        events = (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))
        for number, event in enumerate(events):
            answer.error = error_of(event)
            if answer.error or number == hang_up_after:
                answer.whole = False
                break
            answer.text += api.delta(event)
            answer.logprobs += logprobs_of(event)
        return answer


def sentence(draw: random.Random, least: int, most: int) -> str:
    return " ".join(draw.choices(WORDS, k=draw.randint(least, most)))


class Agents:
    def __init__(self, port: int, reference_port: int, pause: float) -> None:
        self.port = port
        self.reference_port = reference_port
        self.pause = pause
        self.over = threading.Event()
        self.counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def work(self, number: int) -> None:
        """Takes turns in several conversations, so that each lies idle for long enough to spill."""
        draw = random.Random(number)
        system = {"role": "system", "content": sentence(draw, 15, 30)}
        conversations: list[list[Json]] = [[] for _ in range(3)]
        try:
            while not self.over.wait(draw.uniform(0, 2 * self.pause)):
                messages = draw.choice(conversations)
                if not messages:
                    messages += [system, {"role": "user", "content": sentence(draw, 3, 20)}]
                # Only a chat has logprobs, which show the slightest damage to cached state.
                last = len(messages) >= 8
                text = self.take_turn(CHAT if last else APIS[number % len(APIS)], messages, draw)
                messages += self.go_on(text, draw)
                if last:
                    messages.clear()
        finally:
            self.over.set()

    @staticmethod
    def go_on(text: str, draw: random.Random) -> list[Json]:
        """Random weights call no tool, so half of their answers are given a call."""
        said = {"role": "assistant", "content": text or "nothing"}
        if draw.random() < 0.5:
            return [said, {"role": "user", "content": sentence(draw, 3, 20)}]
        name = f"call_{draw.getrandbits(32)}"
        function = {"name": TOOL, "arguments": json.dumps({"word": draw.choice(WORDS)})}
        return [
            said | {"tool_calls": [{"id": name, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": name, "content": sentence(draw, 3, 20)},
        ]

    def take_turn(self, api: Api, messages: list[Json], draw: random.Random) -> str:
        """Asks until it has a whole answer, and checks all that it is told."""
        tokens = draw.randint(8, 32)
        sampling = {"temperature": draw.choice([0, 0.8]), "seed": draw.getrandbits(31)}
        uncached = CHAT.body(messages, tokens) | sampling | {"cache_prompt": False}
        reference = ask(self.reference_port, CHAT, uncached)
        if reference.error:
            sys.exit(f"the reference failed: {reference.error}")
        for _ in range(MOST_TRIES):
            body = api.body(messages, tokens) | sampling | {"stream": draw.random() < 0.7}
            hang_up_after = draw.randrange(8) if draw.random() < HANG_UP_SHARE else None
            answer = ask(self.port, api, body, hang_up_after)
            if not answer.agrees_with(reference, api) or INJECTED not in (answer.error or INJECTED):
                self.count("wrong")
                print(f"{api.path} was sent {json.dumps(body)}\n{answer}\nis not\n{reference}")
            if answer.whole:
                self.count(api.path)
                return reference.text
            self.count("drive errors" if answer.error else "hang-ups")
        sys.exit(f"{api.path} gave no whole answer in {MOST_TRIES} tries")


def damage_pages(agents: Agents, folder: Path) -> None:
    """No storage plugin reads cached state, so its drive errors are made in its files."""
    draw = random.Random(0)
    while not agents.over.wait(2 * agents.pause):
        # The server removes files meanwhile.
        with suppress(FileNotFoundError, IndexError):
            page = draw.choice(list(folder.glob("spillway-state/*/*.page")))
            with page.open("r+b") as file:
                file.seek(draw.randrange(page.stat().st_size))
                file.write(draw.randbytes(64))
            agents.count("damaged pages")


def metrics(port: int) -> dict[str, float]:
    pairs = (line.split() for line in fetch(port, "/metrics").splitlines() if line[0] != "#")
    return {name.removeprefix("spillway_"): float(value) for name, value in pairs}


def watch_memory(agents: Agents, pid: int, seconds: float) -> list[float]:
    """Prints the medians of each period, and returns those of the memory in MiB."""
    print("minutes  answers  memory MiB  threads  descriptors")
    medians = []
    start = time.monotonic()
    for period in range(1, PERIODS + 1):
        samples: list[tuple[float, ...]] = []
        while time.monotonic() < start + seconds * period / PERIODS or not samples:
            if agents.over.wait(0.5):
                return []
            held = (len(list(Path(f"/proc/{pid}/{part}").iterdir())) for part in ("task", "fd"))
            samples.append((metrics(agents.port)["memory_bytes"] / 2**20, *held))
        memory, threads, descriptors = map(statistics.median, zip(*samples, strict=True))
        answers = sum(agents.counts[api.path] for api in APIS)
        minutes = (time.monotonic() - start) / 60
        print(f"{minutes:7.1f} {answers:8} {memory:11.1f} {threads:8.0f} {descriptors:12.0f}")
        medians.append(memory)
    return medians


def judge(counts: Counter[str], totals: dict[str, float], memory: list[float]) -> list[str]:
    """What is wrong, including all that the soak was meant to try and did not."""
    events = [*(api.path for api in APIS), "hang-ups", "drive errors", "damaged pages"]
    tried = {what: counts[what] for what in events}
    for tier in ["device", "host", "storage"]:
        tokens = totals[f'cached_tokens_by_tier_total{{tier="{tier}"}}']
        tried[f"cached tokens from {tier}"] = int(tokens)
    growth = max(memory[1:]) - memory[1]
    for what, count in tried.items():
        print(f"{what}: {count}")
    print(f"wrong answers: {counts['wrong']}\ngrowth after warming up: {growth:.2f} MiB")
    faults = [f"no {what}" for what, count in tried.items() if count == 0]
    if counts["wrong"]:
        faults.append("wrong answers")
    if not growth <= MOST_GROWTH_MIB:
        faults.append(f"memory grew by more than {MOST_GROWTH_MIB} MiB")
    return faults


def settings(*assignments: str) -> list[str]:
    return [word for assignment in assignments for word in ("--set", assignment)]


def soak(options: argparse.Namespace, folder: Path) -> list[str]:
    program, model, template = str(options.program), folder / "model.gguf", folder / "chat.jinja"
    subprocess.run([program, "synth", "--shape", options.shape, "-o", model], check=True)
    template.write_text(TEMPLATE.strip())
    serve = [program, "serve", "-m", str(model), "--chat-template", str(template), "-c", "2048"]
    serve += settings(*CPU_KERNELS, "kernels.host.plugin=none")
    plugin = options.program.resolve().parents[1] / f"lib/test-plugins/faulty-{options.storage}.so"
    every = options.fail_every
    stress = ["--cache-dir", str(folder), "--cache-dir-size", "64MiB", *options.flags]
    stress += settings(
        *SPILLING,
        f"tiers.storage.plugin={plugin}",
        f"tiers.storage.options={{fail: submit, from_call: {every}, every: {every}, times: 1}}",
    )
    with (
        running_server(serve) as (_, reference_port),
        running_server(serve + stress) as (pid, port),
        ThreadPoolExecutor(options.agents + 1) as threads,
    ):
        agents = Agents(port, reference_port, options.pause)
        jobs = [threads.submit(agents.work, number) for number in range(options.agents)]
        jobs.append(threads.submit(damage_pages, agents, folder))
        try:
            memory = watch_memory(agents, pid, options.minutes * 60)
        finally:
            agents.over.set()
        for job in jobs:
            job.result()  # raises what ended it early
        return judge(agents.counts, metrics(port), memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--agents", type=int, default=6)
    parser.add_argument("--pause", type=float, default=3, help="an agent's mean seconds of rest")
    parser.add_argument("--fail-every", type=int, default=300, help="in batches of reads")
    parser.add_argument("--shape", default="tiny-qwen3moe", help="of the model, for synth")
    parser.add_argument(
        "--storage", choices=["storage-uring", "storage-mmap"], default="storage-uring"
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/spillway")
    parser.add_argument("flags", nargs="*", help="after --, more for the server under test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            faults = soak(options, Path(folder))
        except ConnectionError as error:
            faults = [f"a server has died ({error})"]
    if faults:
        sys.exit(f"failed: {', '.join(faults)}")
    print("passed")


if __name__ == "__main__":
    main()
