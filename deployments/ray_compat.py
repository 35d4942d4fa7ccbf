"""Every use of a private Ray API. `make test-extended` checks each one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
import uvicorn
from ray import cloudpickle
from ray._common.tls_utils import add_port_to_grpc_server
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

# The prefix of the resource with which Serve enforces `max_replicas_per_node`.
IMPLICIT_RESOURCE = "node:__internal_implicit_resource_"


def actor_runner(actor: Any) -> Callable[..., "ray.ObjectRef[Any]"]:
    """A way to run `function(instance, *args)` in an actor's process, as `run(function, *args)`.

    A Serve handle cannot address one replica, and a replica's actor has none of our methods.
    """
    run: Callable[..., ray.ObjectRef[Any]] = actor.__ray_call__.remote
    return run


def replica_actor(replica: RunningReplica) -> Any:
    return replica._actor_handle


def bind_replica_to_node_address() -> None:
    """Keep this replica's gRPC server to the node's address, like every other port of a worker.

    Serve binds it to every interface just after the replica's constructor, which must call this.
    """
    from ray.serve._private import replica

    host = ray.util.get_node_ip_address()
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    vars(replica)["add_port_to_grpc_server"] = lambda server, _: add_port_to_grpc_server(
        server, address
    )


def proxy_route(inner_app: Any, path: str) -> tuple[bool, DeploymentHandle[Any] | None]:
    """Whether a proxy has any routes, and its handle for a path. For its middleware to call."""
    router = inner_app._app.proxy_router
    match = router.match_route(path)
    return bool(router.endpoints), match[1] if match else None


def has_replicas(handle: Any) -> bool:
    """Whether a handle's router knows of a running replica at this moment."""
    router = handle._router._asyncio_router._request_router
    return bool(router and router.curr_replicas)


def http_server_of(proxy: Any) -> tuple[uvicorn.Server, bool]:
    """A proxy actor's HTTP server, and whether that has ended."""
    serving, server = proxy._start_http_server_task.result()
    return server, serving.done()


def serve_details() -> Mapping[str, Any]:
    """The controller's records, which have more than `serve.status()`. Empty without Serve."""
    client = _get_global_client(raise_if_no_controller_running=False)
    return client.get_serve_details() if client else {}


def serve_run(config_file: str) -> None:
    """`serve run --non-blocking`, in this process. No public function deploys a config file."""
    from ray.serve.scripts import run

    run.main([config_file, "--non-blocking"], standalone_mode=False)


def auth_headers() -> dict[str, str]:
    """The headers that a node's metrics agent wants, if the cluster has token authentication."""
    return get_auth_headers_if_auth_enabled({})


def session_folder() -> Path:
    """The folder that Ray keeps on this machine for the cluster's logs and sockets."""
    node: Any = ray._private.worker.global_worker.node
    return Path(node.get_session_dir_path())


def stop_dashboard_and_autoscaler() -> None:
    """End two processes that `ray.init` starts even for one node with no dashboard."""
    node: Any = ray._private.worker.global_worker.node
    node.kill_dashboard(check_alive=False)
    node.kill_monitor(check_alive=False)


def deployment_name(router: RequestRouter) -> str:
    return router._deployment_id.name


def back_off_on_retry(request: PendingRequest) -> None:
    """Without this, Serve asks a router again at once while every replica is full."""
    request.routing_context.should_backoff = True


class ReadReceipt:
    """Runs `on_read(key)` in this actor once Serve's proxy is ready to write the message it is in.

    The proxy unpickles a replica's ASGI messages only as its socket takes them, and unpickling
    this object makes the call. `on_read` must be importable here; the proxy need not have it.
    """

    def __init__(self, on_read: Callable[[str], None], key: str) -> None:
        self.key = key
        self.sent_to_proxy = False  # stays so if the replica serves the socket itself
        self._on_read = on_read

    def __reduce__(self) -> tuple[Any, ...]:
        self.sent_to_proxy = True
        actor, key = ray.get_runtime_context().current_actor, self.key
        on_read = cloudpickle.dumps(self._on_read)

        # Local definitions are pickled by value, so the proxy imports nothing of ours.
        def report() -> None:
            actor.__ray_call__.remote(lambda _: cloudpickle.loads(on_read)(key))

        return cloudpickle.loads, (cloudpickle.dumps(_CallWhenUnpickled(report)),)


class _CallWhenUnpickled:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, ()
