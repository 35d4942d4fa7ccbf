"""Tries each function of `ray_compat` on a real Ray, and prints what happened as JSON."""

import asyncio
import json
import os
import socket
import time

import httpx2
import psutil
import ray
from ray import serve
from ray.serve._private.http_util import _apply_middlewares
from ray.serve.config import RequestRouterConfig
from starlette.responses import Response

from deployments import failure_detector, proxy_middleware, ray_compat

MESSAGES, MESSAGE_BYTES = 64, 2**20
receipts = []


def note_receipt(key):
    receipts.append(key)


def state(instance):
    """Runs in the ingress replica, where this module was imported by name."""
    routable = list(failure_detector.detector_for("Inner").routable)
    return {"pid": os.getpid(), "receipts": len(receipts), "routable": routable}


def inner_pid(instance):
    """Runs in the ingress replica too, and from there in the one that its router knows."""
    (replica,) = failure_detector.detector_for("Inner").routable.values()
    return ray_compat.actor_runner(ray_compat.replica_actor(replica))(lambda _: os.getpid())


def routes(proxy):
    """Runs in the proxy, with the app that Serve would hand to a middleware."""
    has_routes, handle = ray_compat.proxy_route(_apply_middlewares(proxy.http_proxy, []), "/any")
    return [has_routes, handle.deployment_name, ray_compat.has_replicas(handle)]


def hosts(pid):
    listening = (it for it in psutil.Process(pid).net_connections() if it.status == "LISTEN")
    return sorted({it.laddr.ip.removeprefix("::ffff:") for it in listening})


class Inner:
    def __call__(self):
        return serve.get_replica_context().replica_id.unique_id


class Ingress:
    def __init__(self, inner):
        ray_compat.bind_replica_to_node_address()
        self.inner = inner

    async def identify(self):
        return ray.get_runtime_context().current_actor, os.getpid(), await self.inner.remote()

    async def __call__(self, request):
        return Flood()


class Flood(Response):
    async def __call__(self, scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        for number in range(MESSAGES):
            receipt = ray_compat.ReadReceipt(note_receipt, str(number))
            body = {"body": bytes(MESSAGE_BYTES), "more_body": True, "receipt": receipt}
            await send({"type": "http.response.body", **body})
            await asyncio.sleep(0.01)
        await send({"type": "http.response.body", "body": b""})


def until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def metrics_status(headers):
    (node,) = ray.nodes()
    url = f"http://127.0.0.1:{node['MetricsExportPort']}/metrics"
    return httpx2.get(url, headers=headers, trust_env=False).status_code


def main(port):
    ray.init("local", include_dashboard=False, num_cpus=2)
    found = {"details before": dict(ray_compat.serve_details())}
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    router = RequestRouterConfig(request_router_class="deployments.router:LiveRouter")
    inner = serve.deployment(Inner, request_router_config=router)
    handle = serve.run(serve.deployment(Ingress).bind(inner.bind()))
    actor, found["pid"], found["inner"] = handle.identify.remote().result()

    def ask():
        return ray.get(ray_compat.actor_runner(actor)(state))

    found["state"] = ask()
    found["details"] = ray_compat.serve_details()
    found["metrics"] = [metrics_status(headers) for headers in ({}, ray_compat.auth_headers())]
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n")
        until(lambda: ask()["receipts"])
        time.sleep(2)
        found["receipts unread"] = ask()["receipts"]
        while client.recv(MESSAGE_BYTES):
            pass
    until(lambda: ask()["receipts"] == MESSAGES)
    found["receipts read"] = ask()["receipts"]
    inner = ray.get(ray.get(ray_compat.actor_runner(actor)(inner_pid)))
    found["hosts"] = {"bound": hosts(found["pid"]), "left alone": hosts(inner)}
    found["session"] = [path.name for path in ray_compat.session_folder().iterdir()]
    (proxy,) = found["details"]["proxies"].values()
    in_proxy = ray_compat.actor_runner(ray.get_actor(proxy["actor_name"], "serve"))
    found["routes"] = ray.get(in_proxy(routes))
    until(lambda: ray.get(in_proxy(proxy_middleware.close_when_idle)))
    with socket.socket() as client:
        found["port is closed"] = client.connect_ex(("127.0.0.1", port)) != 0
    print(json.dumps(found, default=str))
