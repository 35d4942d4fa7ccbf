"""With its state in Redis, as in k8s/, the head can die under a stream."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.cluster.nodes import cluster
from tests.cluster.pretend import GATED
from tests.e2e.servers import ROOT, free_port
from tests.support import Server, until

pytestmark = pytest.mark.slow


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    command = [ROOT / ".tools/bin/redis-server", "--bind", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        yield f"127.0.0.1:{port}"
        process.kill()


def test_streams_and_new_requests_outlive_the_head(tmp_path, redis):
    env = {"RAY_REDIS_ADDRESS": redis, "RAY_gcs_rpc_server_reconnect_timeout_s": "600"}
    with cluster(tmp_path, head={}, **env) as made, ThreadPoolExecutor(1) as pool:
        head, port = made.nodes[0], free_port()
        made.start(stage="all", env={"RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(port)})
        made.joined()
        on_worker = {"ray_actor_options": {"num_cpus": 0, "label_selector": {"stage": "all"}}}
        made.deploy(
            layout=None,
            serve={"proxy_location": "EveryNode"},
            application={"import_path": "tests.cluster.pretend:build"},
            gateway=on_worker,
            every_stage=on_worker,
        )
        worker = Server(f"http://127.0.0.1:{port}")
        text = f"1 {GATED} 2"
        expected = worker.say(text, "pcm")
        (gate := tmp_path / "gate").touch()
        (gated := tmp_path / "gated.log").unlink()
        stream = pool.submit(worker.say, text, "pcm")
        until(gated.exists)
        made.remove(head)
        gate.unlink()
        assert stream.result() == worker.say(text, "pcm") == expected
        Path(made.temporary, "ray_current_cluster").unlink()  # as in a new pod
        made.start(head=True)
        made.joined()
        made.kill_replica("vocoder")  # only a working head can replace it
        assert worker.say(text, "pcm") == expected
