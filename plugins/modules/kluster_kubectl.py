"""An Ansible module that works in one Kubernetes namespace, through kubectl."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = r"""
module: kluster_kubectl
short_description: Work in a Kubernetes namespace through kubectl
description:
  - Does one of O(get), O(apply), O(delete), O(scale), O(wait) and O(exec).
  - It needs only kubectl, and no rights outside the namespace.
  - No error and no diff shows a Secret's data. What O(get) and O(exec) return may, so give such
    tasks C(no_log).
author: The Kluster developers
attributes:
  check_mode:
    description: O(wait) and O(exec) are skipped.
    support: full
  diff_mode:
    description: For O(apply) and O(delete).
    support: full
options:
  target:
    description: The namespace, and the way to it.
    type: dict
    required: true
    suboptions:
      namespace: {description: It must exist., type: str, required: true}
      kubectl: {description: The program or its path., type: path, default: kubectl}
      kubeconfig: {description: If it is not the program's default., type: path}
      context: {description: If it is not the current one., type: str}
  get:
    description: Objects to read, as C(kind/name). Those that do not exist are left out.
    type: list
    elements: str
  apply:
    description: Manifests in YAML, to apply on the server's side.
    type: str
  delete:
    description: Objects to delete with all that they own, as C(kind/name).
    type: list
    elements: str
  ignore_forbidden:
    description: Those of O(delete) that count as absent if the account may not read them.
    type: list
    elements: str
    default: []
  scale:
    description: A Deployment to give O(replicas), if it exists. With 0, its pods' end is awaited.
    type: str
  replicas:
    description: For O(scale).
    type: int
  wait:
    description:
      - Deployments whose rollout to wait for. A failure has the pods' warnings and last lines.
      - The wait ends early for a pod that keeps crashing, or whose image cannot be pulled.
    type: list
    elements: str
  steady:
    description: Seconds for which each of O(wait) must stay ready.
    type: int
    default: 0
  exec:
    description: A command to run in O(pod). A status other than 0 fails the task.
    type: list
    elements: str
  pod:
    description: For O(exec), as C(pod/NAME) or C(deployment/NAME).
    type: str
  temporary:
    description: Manifests of that pod and what it needs, which exist only during O(exec).
    type: str
  stdin_file:
    description: A file for the command to read.
    type: path
  stdout_file:
    description: A new file of mode 0600, which takes the command's output in place of RV(stdout).
    type: path
  timeout:
    description: Seconds for pods to start or to end.
    type: int
    default: 300
"""

EXAMPLES = r"""
- name: Run the gateway
  kluster_kubectl:
    target: {namespace: dask}
    apply: "{{ lookup('ansible.builtin.template', 'deployments.yml.j2') }}"

- name: Wait for it
  kluster_kubectl:
    target: {namespace: dask}
    wait: [deployment/kluster-gateway]
"""

RETURN = r"""
objects: {description: The objects by C(kind/name)., returned: for O(get), type: dict}
api_versions: {description: What the server serves., returned: for O(get), type: list}
rc: {description: The command's status., returned: for O(exec), type: int}
stdout: {description: Its output., returned: for O(exec), type: str}
stderr: {description: Its errors., returned: for O(exec), type: str}
sha256: {description: That file's checksum., returned: with O(stdout_file), type: str}
"""

Object = dict[str, Any]

_STUCK = ("CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# Time for the kubelet to try twice more.
_STUCK_SECONDS = 30
_ENDING_SECONDS = 30
_LAST_LINES = 10


class KubectlError(Exception):
    pass


class Namespace:
    def __init__(self, target: dict[str, str], timeout: int) -> None:
        flags = [it for it in ("namespace", "kubeconfig", "context") if target[it]]
        self.command = [target["kubectl"], *(f"--{it}={target[it]}" for it in flags)]
        self.timeout = timeout

    def call(self, *arguments: str, **streams: Any) -> subprocess.CompletedProcess[str]:
        streams.setdefault("stdout", subprocess.PIPE)
        return subprocess.run(
            [*self.command, *arguments],
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **streams,
        )

    def run(self, *arguments: str, text: str = "") -> str:
        done = self.call(*arguments, input=text)
        if done.returncode:
            # Lines such as `E0102 10:00:00 ...` are kubectl's log, and repeat its last word.
            said = re.sub(r"(?m)^[EIW]\d{4} .*\n", "", done.stderr).strip()
            raise KubectlError(f"`{self.command[0]} {arguments[0]}` failed: {said or done.stderr}")
        return done.stdout

    def objects(self, *arguments: str, text: str = "") -> dict[str, Object]:
        answer = json.loads(self.run(*arguments, "--output=json", text=text) or '{"items": []}')
        return {_name(it): it for it in answer.get("items", [answer])}

    def get(self, *names: str, text: str = "") -> dict[str, Object]:
        return self.objects("get", "--ignore-not-found", *names, text=text)

    def pods(self, owner: Object) -> list[Object]:
        """A Deployment's pods that have not ended. A pod stands for itself."""
        if owner["kind"] == "Pod":
            return [owner]
        labels = ",".join(map("=".join, owner["spec"]["selector"]["matchLabels"].items()))
        pods = self.get("pods", f"--selector={labels}").values()
        return [it for it in pods if it["status"]["phase"] not in ("Failed", "Succeeded")]

    def apply(self, manifests: str, check: bool) -> Object:
        before = self.get("--filename=-", text=manifests)
        flags = ["--server-side", "--force-conflicts", "--field-manager=kluster", "--filename=-"]
        after = self.objects("apply", *flags, *["--dry-run=server"] * check, text=manifests)
        return _changes(before, after)

    def delete(self, names: list[str], ignore_forbidden: list[str], check: bool) -> Object:
        found = {}
        for name in names:
            try:
                found.update(self.get(name))
            except KubectlError as error:
                if not (name in ignore_forbidden and "(Forbidden)" in str(error)):
                    raise
        if found and not check:
            self._delete("--cascade=foreground", *found)
        return _changes(found, {})

    def _delete(self, *arguments: str, text: str = "") -> None:
        self.run(
            "delete", "--ignore-not-found", f"--timeout={self.timeout}s", *arguments, text=text
        )

    def scale(self, name: str, replicas: int, check: bool) -> Object:
        found = self.get(name).get(name)
        if not found:
            return {"changed": False}
        if not check:
            # `kubectl scale` would need a right of its own.
            self.run("patch", name, "--patch", json.dumps({"spec": {"replicas": replicas}}))
            deadline = time.monotonic() + self.timeout
            while not replicas and self.pods(found):
                if time.monotonic() > deadline:
                    raise KubectlError(f"The pods of {name} did not end within {self.timeout} s.")
                time.sleep(0.5)
        return {"changed": found["spec"]["replicas"] != replicas}

    def wait(self, name: str, steady: int = 0) -> None:
        started = time.monotonic()
        ready_since = stuck_since = None
        while True:
            [found] = self.objects("get", name).values()
            now = time.monotonic()
            pods = self.pods(found)
            if _is_ready(found):
                ready_since = ready_since or now
                # An old pod is sent connections until it ends, which on a dead node is never.
                ending = _ENDING_SECONDS if any(map(_is_ending, pods)) else 0
                if now - ready_since >= max(steady, ending):
                    return
            else:
                ready_since = None
                stuck = _has_only_new_pods(found) and any(map(_is_stuck, pods))
                stuck_since = stuck_since or (now if stuck else None)
                gave_up = stuck and now - (stuck_since or now) > _STUCK_SECONDS
                if gave_up or now - started > self.timeout:
                    head = f"{name} was not ready after {now - started:.0f} s."
                    raise KubectlError("\n".join([head, *self._troubles(found, pods)]))
            time.sleep(0.5)

    def _troubles(self, owner: Object, pods: list[Object]) -> Iterator[str]:
        """The warnings about an object, its pods and their claims, and the pods' last lines."""
        claims = {
            volume.get("persistentVolumeClaim", {}).get("claimName")
            for pod in pods
            for volume in pod["spec"].get("volumes", [])
        }
        names = {it["metadata"]["name"] for it in (owner, *pods)} | claims
        # A quota or a policy that refuses the pod is told only here.
        for condition in owner["status"].get("conditions", []):
            if condition["type"] == "ReplicaFailure":
                yield condition["message"]
        events = self.get("events", "--field-selector=type=Warning", "--sort-by=.lastTimestamp")
        about = [it for it in events.values() if it["involvedObject"].get("name") in names]
        yield from [it.get("message", "") for it in about][-_LAST_LINES:]
        for pod in pods:
            logs = "logs", _name(pod), f"--tail={_LAST_LINES}"
            # A container that has only just restarted has said nothing yet. Of one that has just
            # ended, the one before is gone, and the kubelet says so in place of its log.
            both = (self.call(*logs, *which).stdout.rstrip() for which in (["--previous"], []))
            if said := "\n".join(dict.fromkeys(filter(None, both))):
                yield f"The last lines of {_name(pod)}:\n{said}"

    @contextmanager
    def temporary(self, manifests: str, pod: str) -> Iterator[None]:
        # A run that was cut off may have left them.
        self._delete("--filename=-", text=manifests)
        try:
            self.run("create", "--filename=-", text=manifests)
            self.wait(pod)
            yield
        finally:
            self._delete("--filename=-", text=manifests)

    def exec(self, pod: str, command: list[str], source: str | None, sink: str | None) -> Object:
        with ExitStack() as stack:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL}
            if source:
                streams["stdin"] = stack.enter_context(Path(source).open("rb"))
            if sink:
                streams["stdout"] = os.open(sink, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                stack.callback(os.close, streams["stdout"])
            flags = "--quiet", f"--stdin={bool(source)}"
            done = self.call("exec", *flags, pod, "--", *command, **streams)
        said = re.sub(r"command terminated with exit code \d+\s*$", "", done.stderr).strip()
        result = {"changed": True, "rc": done.returncode, "stderr": said}
        if sink:
            result["sha256"] = hashlib.sha256(Path(sink).read_bytes()).hexdigest()
        else:
            result["stdout"] = done.stdout.strip()
        if done.returncode:
            result.update(failed=True, msg=said or f"It ended with status {done.returncode}.")
        return result


def _name(found: Object) -> str:
    return f"{found['kind'].lower()}/{found['metadata']['name']}"


def _has_only_new_pods(owner: Object) -> bool:
    status = owner["status"]
    return owner["kind"] == "Pod" or bool(
        status.get("observedGeneration", 0) >= owner["metadata"]["generation"]
        and status.get("replicas") == status.get("updatedReplicas") == owner["spec"]["replicas"]
    )


def _is_ready(owner: Object) -> bool:
    status = owner["status"]
    if owner["kind"] == "Pod":
        return all(it["ready"] for it in status.get("containerStatuses") or [{"ready": False}])
    return _has_only_new_pods(owner) and bool(status.get("availableReplicas"))


def _is_ending(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_stuck(pod: Object) -> bool:
    states = [it["state"] for it in pod["status"].get("containerStatuses", [])]
    return not _is_ending(pod) and any(
        "terminated" in it or it.get("waiting", {}).get("reason") in _STUCK for it in states
    )


def _changes(before: dict[str, Object], after: dict[str, Object]) -> Object:
    diffs = []
    for name in {**before, **after}:
        old, new = (_settings(it.get(name, {})) for it in (before, after))
        if old == new:
            continue
        if name.startswith("secret/"):
            was, now = old.get("data", {}), new.get("data", {})
            now.update({it: "hidden" if now[it] == was.get(it) else "hidden, new" for it in now})
            was.update(dict.fromkeys(was, "hidden"))
        diffs.append({"before_header": name, "after_header": name, "before": old, "after": new})
    return {"changed": bool(diffs), "diff": diffs}


def _settings(found: Object) -> Object:
    """An object without what Kubernetes writes by itself."""
    settings = {key: it for key, it in found.items() if key not in ("metadata", "status")}
    for part in ("labels", "annotations"):
        entries = dict(found.get("metadata", {}).get(part, {}))
        # It would repeat a Secret's data.
        entries.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if entries:
            settings.setdefault("metadata", {})[part] = entries
    return settings


def _work(given: dict[str, Any], check: bool) -> Object:
    space = Namespace(given["target"], given["timeout"])
    if given["get"] is not None:
        return {
            "objects": space.get(*given["get"]),
            "api_versions": space.run("api-versions").split(),
        }
    if given["apply"] is not None:
        return space.apply(given["apply"], check)
    if given["delete"] is not None:
        return space.delete(given["delete"], given["ignore_forbidden"], check)
    if given["scale"] is not None:
        return space.scale(given["scale"], given["replicas"], check)
    if check:
        return {"skipped": True, "msg": "Check mode neither waits nor runs commands."}
    if given["wait"] is not None:
        for name in given["wait"]:
            space.wait(name, given["steady"])
        return {}
    with ExitStack() as stack:
        if given["temporary"]:
            stack.enter_context(space.temporary(given["temporary"], given["pod"]))
        return space.exec(given["pod"], given["exec"], given["stdin_file"], given["stdout_file"])


def main() -> None:
    names = {"type": "list", "elements": "str"}
    target = {
        "namespace": {"type": "str", "required": True},
        "kubectl": {"type": "path", "default": "kubectl"},
        "kubeconfig": {"type": "path"},
        "context": {"type": "str"},
    }
    actions = ("get", "apply", "delete", "scale", "wait", "exec")
    module = AnsibleModule(
        argument_spec={
            "target": {"type": "dict", "required": True, "options": target},
            "get": names,
            "apply": {"type": "str", "no_log": True},
            "delete": names,
            "ignore_forbidden": {**names, "default": []},
            "scale": {"type": "str"},
            "replicas": {"type": "int"},
            "wait": names,
            "steady": {"type": "int", "default": 0},
            "exec": names,
            "pod": {"type": "str"},
            "temporary": {"type": "str", "no_log": True},
            "stdin_file": {"type": "path"},
            "stdout_file": {"type": "path"},
            "timeout": {"type": "int", "default": 300},
        },
        required_one_of=[actions],
        mutually_exclusive=[actions],
        required_by={"scale": "replicas", "exec": "pod"},
        supports_check_mode=True,
    )
    # Given none, kubectl would work in the context's namespace.
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name := module.params["target"]["namespace"]):
        module.fail_json(msg=f"{name!r} is not the name of a namespace.")
    try:
        result = _work(module.params, module.check_mode)
    except (KubectlError, OSError) as error:
        module.fail_json(msg=str(error))
    if not module._diff:
        result.pop("diff", None)
    (module.fail_json if result.pop("failed", False) else module.exit_json)(**result)


if __name__ == "__main__":
    main()
