"""A Serve request router: power of two choices, among live replicas that have the call's model."""

import random

from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica

# Serve copies this module by value, so what it shares with the gateway is in another.
from deployments import failure_detector, ray_compat
from omni_ray.rpc.inventory import Inventory
from omni_ray.rpc.protocol import Start


class LiveRouter(FIFOMixin, RequestRouter):
    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        detector = failure_detector.detector_for(ray_compat.deployment_name(self))
        detector.routable = {replica.replica_id.unique_id: replica for replica in replicas}
        detector.has_had_replicas |= bool(replicas)

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Two at random. Serve takes the less busy."""
        suspects = failure_detector.detector_for(ray_compat.deployment_name(self)).suspects
        # If none has the model, one refuses the call. Waiting here would hold up other models'.
        able = [r for r in candidate_replicas if _can_run(r, pending_request)] or candidate_replicas
        live = [r for r in able if r.replica_id.unique_id not in suspects] or able
        if pending_request:
            ray_compat.back_off_on_retry(pending_request)
        return [random.sample(live, min(len(live), 2))]


def _can_run(replica: RunningReplica, pending: PendingRequest | None) -> bool:
    start = pending.args[0] if pending and pending.args else None
    if not isinstance(start, Start) or not (metadata := replica.replica_metadata):
        return True
    return not Inventory(**metadata).lacks(start.request)
