"""A real Kubernetes control plane on loopback: etcd, the API server and a few of its controllers."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trial import eventually, service

HOST, PORT = "127.0.0.1", 6443
Object = dict[str, Any]


@dataclass
class Api:
    authority: Path
    token: str

    def call(self, method: str, path: str, body: Object | None = None) -> Object:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            f"https://{HOST}:{PORT}{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": kind},
            method=method,
        )
        trust = ssl.create_default_context(cafile=self.authority)
        with urllib.request.urlopen(request, context=trust, timeout=30) as response:
            return dict(json.load(response))

    def is_up(self) -> bool:
        try:
            return bool(self.call("GET", "/api/v1/namespaces/default"))
        except OSError:
            return False


def write_kubeconfig(path: Path, api: Api) -> None:
    cluster = {"server": f"https://{HOST}:{PORT}", "certificate-authority": str(api.authority)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "trial", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": api.token}}],
        "contexts": [{"name": "trial", "context": {"cluster": "trial", "user": "admin"}}],
        "current-context": "trial",
    }
    path.write_text(json.dumps(config))
    path.chmod(0o600)


@contextlib.contextmanager
def running_kubernetes(folder: Path) -> Iterator[Api]:
    """Also points KUBECONFIG at it."""
    certificate, key = folder / "api.crt", folder / "api.key"
    subject = ["-subj", "/CN=trial", "-addext", f"subjectAltName=IP:{HOST}"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*make, "-keyout", str(key), "-out", str(certificate)], check=True, capture_output=True)
    api = Api(certificate, secrets.token_hex(16))
    (folder / "users.csv").write_text(f"{api.token},admin,admin,system:masters\n")
    write_kubeconfig(folder / "kubeconfig", api)
    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")
    etcd = f"http://{HOST}:2379"
    commands = [
        [
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
        ],
        [
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={PORT}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.0/24",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/users.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=trial",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        ],
    ]
    controllers = [
        "kube-controller-manager",
        f"--kubeconfig={folder}/kubeconfig",
        "--controllers=statefulset,serviceaccount,garbagecollector",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    with contextlib.ExitStack() as services:
        for command in commands:
            services.enter_context(service(folder, *command))
        eventually("the API server is up", api.is_up)
        services.enter_context(service(folder, *controllers))
        yield api
