"""A Serve request router: power of two choices, among the replicas that are not suspected."""

import random

from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica

# Serve copies this module by value, so what it shares with the gateway is in another.
from deployments import failure_detector, ray_compat


class LiveRouter(FIFOMixin, RequestRouter):
    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        detector = failure_detector.detector_for(ray_compat.deployment_name(self))
        detector.routable = {replica.replica_id.unique_id: replica for replica in replicas}

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Two at random. Serve takes the less busy."""
        suspects = failure_detector.detector_for(ray_compat.deployment_name(self)).suspects
        live = [r for r in candidate_replicas if r.replica_id.unique_id not in suspects]
        live = live or candidate_replicas
        if pending_request:
            ray_compat.back_off_on_retry(pending_request)
        return [random.sample(live, min(len(live), 2))]
