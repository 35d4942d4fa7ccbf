"""A real etcd, kube-apiserver and controller manager on loopback. No pod runs, and no operator."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.e2e.servers import ROOT, free_port
from tests.k8s.manifests import TOOLS
from tests.support import until

NAMESPACE = ROOT / "k8s/base/namespace.yaml"
CONTROLLERS = "disruption-controller,persistentvolumeclaim-protection-controller"


class Kubectl:
    def __init__(self, folder):
        self._command = [TOOLS / "kubectl", f"--kubeconfig={folder}/kubeconfig"]
        self._command += [f"--cache-dir={folder}"]

    def run(self, *arguments, items=()):
        text = "\n".join(map(json.dumps, items))
        command = [*self._command, *arguments]
        return subprocess.run(command, input=text, text=True, capture_output=True, timeout=120)

    def error(self, *arguments, items=()):
        """What the command complains of if it fails, and otherwise nothing."""
        result = self.run(*arguments, items=items)
        return result.stderr if result.returncode else ""

    def check(self, *arguments, items=()):
        assert (error := self.error(*arguments, items=items)) == "", error

    def get(self, name):
        return json.loads(self.run("get", name, "--output=json").stdout)

    def try_applying(self, *items):
        flags = ["--server-side", "--validate=strict", "--warnings-as-errors", "--dry-run=server"]
        return self.error("apply", *flags, "--filename=-", items=items)

    def mark_ready(self, pod):
        """As a kubelet would."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.check(
            "patch", "pod", pod, "--subresource=status", "-p", json.dumps({"status": status})
        )

    def evict(self, pod):
        """As `kubectl drain` does. Returns the reason for a refusal."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/omni-ray/pods/{pod}/eviction"
        return self.error("create", f"--raw={path}", "--filename=-", items=[eviction])


@contextmanager
def control_plane(folder):
    store, peers, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    _write_access_files(folder, port)
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    server = ["kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}", "--cert-dir=."]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]
    server += ["--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"]
    server += ["--service-account-key-file=key", "--service-account-signing-key-file=key"]
    server += ["--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"]
    server += ["--token-auth-file=tokens"]
    manager = ["kube-controller-manager", "--kubeconfig=kubeconfig", "--secure-port=0"]
    manager += ["--leader-elect=false", f"--controllers={CONTROLLERS}"]
    kubectl = Kubectl(folder)

    with ExitStack() as running, (folder / "log").open("w") as log:

        def start(program, *flags):
            command = [TOOLS / program, *flags]
            process = running.enter_context(
                subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            )
            running.callback(process.kill)

        start(*etcd)
        start(*server)
        until(lambda: not kubectl.error("get", "--raw=/readyz"))
        start(*manager)
        for path in filter(None, (os.environ["CRD"], os.environ.get("MONITOR_CRD"))):
            kubectl.check("apply", "--server-side", f"--filename={path}")
        until(lambda: not kubectl.error("wait", "--for=condition=Established", "crd", "--all"))
        yield kubectl


def _write_access_files(folder, port):
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    context = {"cluster": "test", "user": "test", "namespace": "omni-ray"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
