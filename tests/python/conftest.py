import os
from contextlib import ExitStack

import pytest
import servers

os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["LANGSMITH_TRACING"] = "false"


@pytest.fixture(scope="session")
def tiny_llm():
    """The origin of a real llama.cpp server whose model is named `tiny`."""
    port = servers.free_port()
    with servers.running([servers.ROOT / "tests/tools/tiny-llm", "--port", str(port)]):
        url = f"http://127.0.0.1:{port}"
        servers.wait_for(f"{url}/health")
        yield url


@pytest.fixture
def serve():
    """Starts gateways, as `servers.gateway` does, and stops them when the test ends."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(servers.gateway(*args, **options))
