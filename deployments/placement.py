"""Explains why a replica has no node. Ray waits for ever, and says so only after half a minute."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from deployments.ray_compat import IMPLICIT_RESOURCE, serve_details

Details = Mapping[str, Any]


@dataclass(frozen=True)
class Shortage:
    """The resources or labels that a waiting replica needs, and no node has free."""

    reason: str
    from_the_start: bool  # as against hardware that was there, and may come back


@dataclass(frozen=True)
class DeploymentState:
    """What the controller knows of a deployment to which a gateway finds no route."""

    shortage: Shortage | None
    is_deploying: bool  # as against replacing a lost replica, or scaling up
    has_failed: bool
    is_scaled_to_zero: bool


def deployment_state(application: str, name: str) -> DeploymentState | None:
    """None if there is no such deployment, as when an update has removed it."""
    applications = serve_details().get("applications", {})
    if not (found := applications.get(application, {}).get("deployments", {}).get(name)):
        return None
    runs = any(replica["state"] == "RUNNING" for replica in found["replicas"])
    return DeploymentState(
        find_shortages(applications, ray.nodes()).get((application, name)),
        is_deploying=found["status"] == "UPDATING" and not runs,
        has_failed=found["status"] == "DEPLOY_FAILED",
        is_scaled_to_zero=found["target_num_replicas"] == 0,
    )


def shortages() -> dict[tuple[str, str], Shortage]:
    """The cluster's shortages, by application and deployment."""
    return find_shortages(serve_details().get("applications", {}), ray.nodes())


def find_shortages(
    applications: Details, nodes: Sequence[Details]
) -> dict[tuple[str, str], Shortage]:
    deployments = {
        (app, name): deployment
        for app, details in applications.items()
        for name, deployment in details["deployments"].items()
    }
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for deployment in deployments.values():
        for replica in deployment["replicas"]:
            if replica["state"] != "STOPPING":
                taken[replica.get("node_id")].update(deployment["required_resources"])
    alive, found = [node for node in nodes if node["Alive"]], {}
    for (app, name), deployment in deployments.items():
        waits = any(
            r["state"] == "STARTING" and not r.get("node_id") for r in deployment["replicas"]
        )
        if waits and (reason := _reason(name, deployment, alive, taken)):
            found[app, name] = Shortage(reason, deployment["status"] == "UPDATING")
    return found


def matches(selector: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    """Whether labels satisfy a selector in Ray's syntax: `a`, `!a`, `in(a,b)` and `!in(a,b)`."""
    for key, condition in selector.items():
        values = re.sub(r"^in\((.*)\)$", r"\1", condition.removeprefix("!")).replace(" ", "")
        if (labels.get(key) in values.split(",")) == condition.startswith("!"):
            return False
    return True


def _reason(
    name: str, deployment: Details, nodes: Sequence[Details], taken: Mapping[str, Counter[str]]
) -> str | None:
    options = deployment["deployment_config"].get("ray_actor_options") or {}
    selector = options.get("label_selector") or {}
    needs = {key: amount for key, amount in deployment["required_resources"].items() if amount}
    if options.get("accelerator_type"):
        needs.setdefault(f"accelerator_type:{options['accelerator_type']}", 0.001)
    selectors = [
        selector,
        *(f.get("label_selector", {}) for f in options.get("fallback_strategy") or ()),
    ]

    def fits(node: Details, used: Counter[str]) -> bool:
        has = {key: 1 for key in needs if key.startswith(IMPLICIT_RESOURCE)} | node["Resources"]
        return all(has.get(key, 0) - used[key] > amount - 1e-6 for key, amount in needs.items())

    labelled = [node for node in nodes if any(matches(s, node["Labels"]) for s in selectors)]
    if any(fits(node, taken[node["NodeID"]]) for node in labelled):
        return None
    amounts = [
        key if key.startswith("accelerator_type:") else f"{amount:g} {key}"
        for key, amount in needs.items()
        if not key.startswith(IMPLICIT_RESOURCE)
    ]
    labels = ", ".join(f"{key}={value}" for key, value in selector.items())
    wanted = "a node"
    if amounts:
        wanted += f" with {' and '.join(amounts)}"
    if labels:
        wanted += f" labelled {labels}"
    is_full = any(fits(node, Counter()) for node in labelled)
    problem = "every such node is full" if is_full else "the cluster has none"
    return f"the {name} needs {wanted}, and {problem}"
