"""The same API without Ray: `python -m benchmarks.one_process CONFIG ARGS PORT`.

ARGS is JSON, in place of the config's own unless it is `{}`.
"""

import json
import socket
import sys

import uvicorn

from benchmarks.server import default_args
from omni_ray.api.app import create_app
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline

if __name__ == "__main__":
    _, config, given, port = sys.argv
    fields = json.loads(given)
    args = Args.model_validate(fields) if fields else default_args(config)
    app = create_app(Service(load_pipeline(args), args, Signer("benchmark")))
    listener = socket.create_server(("127.0.0.1", int(port)))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Ready at http://127.0.0.1:{port}/v1", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
