"""What the server takes from the model, and from the cap on RAM."""

import re

from edited_model import with_sampling
from programs import STORY_PROMPT, command, greedy_story, run, story_model
from serving import Server
from weather import post


def test_the_models_sampling_defaults_apply_unless_a_flag_is_given(tmp_path):
    model = with_sampling(story_model(), tmp_path / "model.gguf", temp=5.0, top_k=1)
    body = {"prompt": STORY_PROMPT, "max_tokens": 60, "seed": 1}
    for flags, greedy in (([], True), (["--top-k", 40], False)):
        with Server(model, *flags) as server:
            text = post(server, "/v1/completions", body)[1]["choices"][0]["text"]
        assert greedy_story().startswith(text) == greedy


def test_a_cap_that_is_too_small_is_answered_with_one_that_holds_the_server_too():
    model = story_model("stories-wide-Q8_0")
    ring = ["--set", "tiers.device.ring=48MiB"]  # beyond the 64 MiB that the server leaves whole

    def advised_mib(name, *flags):
        refused = run(command(name, model, *ring, "--ram", "16MiB", *flags))
        assert refused.returncode == 2
        return int(re.search(r"It runs with --ram (\d+)MiB\.$", refused.stderr)[1])

    cap = advised_mib("serve", "--port", 0)
    # The least for requests, connections and stored responses.
    assert cap >= advised_mib("run", "-p", STORY_PROMPT) + 16 + 8 + 4
    with Server(model, *ring, "--ram", f"{cap}MiB") as server:
        assert server.complete(STORY_PROMPT, max_tokens=3).choices[0].text == ", there was"
