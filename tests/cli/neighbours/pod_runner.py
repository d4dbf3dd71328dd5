"""Stands in for Kubernetes's scheduler and kubelet. It runs each pod's command as a process.

The process has the pod's user, variables and volumes, and a loopback address of its own. It has no image, no
limits and no network of its own.
"""

import base64
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from kubernetes import HOST, PORT, Api, Object


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    address: str
    kill_at: float | None = None


def expanded(argument: str, variables: dict[str, str]) -> str:
    return re.sub(
        r"\$\$|\$\((\w+)\)",
        lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]),
        argument,
    )


def passes(probe: Object, address: str) -> bool:
    try:
        if "tcpSocket" in probe:
            socket.create_connection((address, probe["tcpSocket"]["port"]), timeout=1).close()
        else:
            get = probe["httpGet"]
            urllib.request.urlopen(f"http://{address}:{get['port']}{get['path']}", timeout=1).close()
    except OSError:
        return False
    return True


class PodRunner(threading.Thread):
    def __init__(self, api: Api, namespace: str, folder: Path) -> None:
        super().__init__()
        self.api, self.folder = api, folder
        self.root = f"/api/v1/namespaces/{namespace}"
        self.namespace = namespace
        self.running: dict[str, Running] = {}
        self.stopping = threading.Event()

    def pods(self) -> list[Object]:
        return list(self.api.call("GET", f"{self.root}/pods")["items"])

    def secret(self, name: str, key: str) -> str:
        return base64.b64decode(self.api.call("GET", f"{self.root}/secrets/{name}")["data"][key]).decode()

    def run(self) -> None:
        while not self.stopping.wait(0.3):
            for pod in self.pods():
                try:
                    self.tend(pod)
                except urllib.error.HTTPError as error:
                    if error.code not in (404, 409):  # It has just been deleted.
                        raise

    def close(self) -> None:
        self.stopping.set()
        self.join()
        for each in self.running.values():
            each.process.terminate()
            each.process.wait()

    def tend(self, pod: Object) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        path = f"{self.root}/pods/{metadata['name']}"
        container = spec["containers"][0]
        running = self.running.get(metadata["uid"])
        if "deletionTimestamp" in metadata and (running is None or running.process.poll() is not None):
            self.api.call(
                "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            )
        elif running is None and "nvidia.com/gpu" in container["resources"].get("limits", {}):
            refusal = {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}
            self.api.call("PATCH", f"{path}/status", {"status": {"conditions": [refusal]}})
        elif running is None:
            binding = {"metadata": {"name": metadata["name"]}, "target": {"name": "stand-in"}}
            self.api.call("POST", f"{path}/binding", binding)
            self.running[metadata["uid"]] = self.launch(pod)
        elif "deletionTimestamp" in metadata:
            if running.kill_at is None:
                running.kill_at = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                running.process.terminate()
            elif time.monotonic() > running.kill_at:
                running.process.kill()
        elif pod["status"]["phase"] in ("Pending", "Running"):
            phase = {None: "Running", 0: "Succeeded"}.get(running.process.poll(), "Failed")
            ready = {"type": "Ready", "status": str(passes(container["readinessProbe"], running.address))}
            self.api.call("PATCH", f"{path}/status", {"status": {"phase": phase, "conditions": [ready]}})

    def variables_of(self, pod: Object, address: str) -> dict[str, str]:
        fields = {
            "status.podIP": address,
            **{f"metadata.{key}": pod["metadata"][key] for key in ("name", "uid")},
        }
        variables = {
            "PATH": f"{Path(sys.argv[1]).parent}:{os.environ['PATH']}",
            "KUBERNETES_SERVICE_HOST": HOST,
            "KUBERNETES_SERVICE_PORT": str(PORT),
        }
        for variable in pod["spec"]["containers"][0]["env"]:
            source = variable.get("valueFrom", {})
            if "secretKeyRef" in source:
                variables[variable["name"]] = self.secret(**source["secretKeyRef"])
            else:
                variables[variable["name"]] = (
                    fields[source["fieldRef"]["fieldPath"]] if source else variable["value"]
                )
        return variables

    def folder_for(self, pod: Object, volume: Object) -> Path:
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"])
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self.folder / (claim or f"{pod['metadata']['uid']}-{volume['name']}")
        files = {}
        if "configMap" in volume:
            files = self.api.call("GET", f"{self.root}/configmaps/{volume['configMap']['name']}")["data"]
        if "projected" in volume:
            account = f"{self.root}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
            token = self.api.call("POST", account, {"spec": {}})["status"]["token"]
            files = {"token": token, "ca.crt": self.api.authority.read_text(), "namespace": self.namespace}
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder

    def launch(self, pod: Object) -> Running:
        spec, address = pod["spec"], f"127.0.1.{len(self.running) + 1}"
        container = spec["containers"][0]
        variables = self.variables_of(pod, address)
        folders = {volume["name"]: self.folder_for(pod, volume) for volume in spec["volumes"]}
        steps = [["mount", "-t", "tmpfs", "none", place] for place in ("/run", "/var/lib")]
        # The volumes' own folders may be in /tmp, so that is covered last.
        for mount in sorted(container["volumeMounts"], key=lambda mount: mount["mountPath"] == "/tmp"):
            steps.append(["mkdir", "-p", mount["mountPath"]])
            steps.append(["mount", "--bind", str(folders[mount["name"]]), mount["mountPath"]])
        user = spec["securityContext"]
        become = [
            "setpriv",
            f"--reuid={user['runAsUser']}",
            f"--regid={user['runAsGroup']}",
            "--clear-groups",
        ]
        command = [expanded(word, variables) for word in container["command"] + container["args"]]
        steps.append(["exec", *become, "--no-new-privs", *command])
        script = " && ".join(shlex.join(step) for step in steps)
        with (self.folder / f"{pod['metadata']['name']}.log").open("a") as log:
            process = subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", script], env=variables, stdout=log, stderr=log, cwd="/"
            )
        return Running(process, address)
