import pytest
from programs import STORY_TEMPLATE, story_model
from serving import Server


@pytest.fixture(scope="session")
def stories():
    with Server(story_model(), "-c", 4096, *STORY_TEMPLATE) as server:
        yield server
