"""The Helm chart and the Kubernetes provider, against a real API server. Pods are processes."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from kubernetes import Api, Object, running_kubernetes
from pod_runner import PodRunner
from scaling import live_nodes, status_shows, try_burst
from trial import URL, check, eventually, troupe

NAMESPACE = "trial"
CHART = str(Path(__file__).parents[3] / "deploy/helm/troupe")
SHARED = "/run/shared"


def helm(*arguments: str) -> None:
    subprocess.run(["helm", "--namespace", NAMESPACE, *arguments], check=True, stdout=subprocess.DEVNULL)


def is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return "deletionTimestamp" not in pod["metadata"] and any(
        (each["type"], each["status"]) == ("Ready", "True") for each in conditions
    )


def ready_pods(runner: PodRunner, component: str) -> list[Object]:
    return [
        pod["metadata"]
        for pod in runner.pods()
        if is_ready(pod) and pod["metadata"]["labels"]["app.kubernetes.io/component"] == component
    ]


def may(api: Api, account: str, verb: str, resource: str, namespace: str = NAMESPACE) -> bool:
    review = {
        "user": f"system:serviceaccount:{NAMESPACE}:{account}",
        "resourceAttributes": {"namespace": namespace, "verb": verb, "resource": resource},
    }
    answer = api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": review})
    return bool(answer["status"]["allowed"])


def try_draining(api: Api, runner: PodRunner, shared: Path) -> None:
    script = f"echo began; until [ -e {SHARED}/done ]; do sleep 0.1; done"
    job = troupe("job", "submit", "--no-wait", "--cpus", "1", "--", "sh", "-c", script)
    eventually(
        "a job gets a pod", lambda: troupe("job", "logs", job) == "began" and ready_pods(runner, "worker")
    )
    check("stacks can be read as the pod's user", "thread" in troupe("job", "stack", job))
    api.call("DELETE", f"{runner.root}/pods/{ready_pods(runner, 'worker')[0]['name']}")
    eventually("deleting the pod drains its node", lambda: live_nodes()[-1]["state"] == "draining")
    (shared / "done").touch()
    eventually("its job ends well", lambda: troupe("job", "status", job) == "SUCCEEDED")
    eventually("and then the pod goes", lambda: len(runner.pods()) == 1)


def try_missing_gpus() -> None:
    job = troupe("job", "submit", "--no-wait", "--gpus", "1", "--", "true")
    status_shows("a GPU pod that finds no machine is explained", "Insufficient nvidia.com/gpu")
    status_shows("and given up, with a pause", "No gpu is started for 10 s")
    troupe("job", "stop", job)


def try_chart(api: Api, runner: PodRunner, folder: Path) -> None:
    shared = folder / "shared"
    values = {
        "image": "stand-in",
        "idleTimeout": 3,
        "startTimeout": 20,
        # Pods share one network here, so the head must leave the workers' port free.
        "head": {"options": ["--port", "7400"]},
        "workers": {
            "cpu": {"max": 3, "cpus": 1, "memory": "1Gi", "labels": {"a b": "$(POD_IP)"}},
            "gpu": {"max": 1},
        },
        "volumes": [{"name": "shared", "persistentVolumeClaim": {"claimName": shared.name}}],
        "volumeMounts": [{"name": "shared", "mountPath": SHARED}],
    }
    (folder / "values.json").write_text(json.dumps(values))
    helm("lint", "--strict", "--values", str(folder / "values.json"), CHART)
    helm("install", "demo", CHART, "--values", str(folder / "values.json"))
    eventually("the head's pod is ready, under the restricted policy", lambda: ready_pods(runner, "head"))
    os.environ.update(TROUPE_ADDRESS=URL, TROUPE_TOKEN=runner.secret("demo-token", "token"))
    check("the head may make pods", may(api, "demo-head", "create", "pods"))
    check(
        "but none elsewhere, nor read secrets; and workers may do nothing",
        not may(api, "demo-head", "create", "pods", "default")
        and not may(api, "demo-head", "get", "secrets")
        and not may(api, "default", "list", "pods"),
    )

    job = try_burst(shared, SHARED, lambda: len(runner.pods()) - 1)
    try_draining(api, runner, shared)
    try_missing_gpus()

    first = ready_pods(runner, "head")[0]["uid"]
    helm("upgrade", "demo", CHART, "--values", str(folder / "values.json"), "--set", "workers.cpu.min=1")
    eventually(
        "an upgrade replaces the head",
        lambda: [pod for pod in ready_pods(runner, "head") if pod["uid"] != first],
    )
    check("which has its token and its jobs still", troupe("job", "logs", job).endswith("sum 5050"))
    eventually("the new minimum is kept", lambda: len(live_nodes()) == 2)
    check("a label stays text", live_nodes()[1]["labels"]["a b"] == "$(POD_IP)")
    helm("uninstall", "demo")
    eventually("uninstalling leaves no pod", lambda: not runner.pods())


def main() -> None:
    with tempfile.TemporaryDirectory() as name, running_kubernetes(folder := Path(name)) as api:
        policy = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": policy}})
        runner = PodRunner(api, NAMESPACE, folder)
        runner.start()
        try:
            try_chart(api, runner, folder)
        finally:
            runner.close()
            for log in folder.glob("demo-head-*.log"):
                print(log.read_text(), end="")


if __name__ == "__main__":
    main()
