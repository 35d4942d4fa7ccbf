"""Serve's usual choice of a replica, leaving out those that have stopped answering."""

import random

from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica

# Serve copies this module by value, so what it shares with the gateway is in another.
from deployments import failure_detector


class LiveRouter(FIFOMixin, RequestRouter):
    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        failure_detector.detector_for(self._deployment_id.name).routable = {
            r.replica_id.unique_id: r for r in replicas
        }

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Serve takes the less busy of the two."""
        suspects = failure_detector.detector_for(self._deployment_id.name).suspects
        live = [r for r in candidate_replicas if r.replica_id.unique_id not in suspects]
        live = live or candidate_replicas
        if pending_request:
            pending_request.routing_context.should_backoff = True
        return [random.sample(live, min(len(live), 2))]
