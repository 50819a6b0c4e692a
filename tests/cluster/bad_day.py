"""What the tests of expired certificates and of restores share."""

import base64
import json
import re
import time

from tests.cluster.outside import assert_converged, edit_manifests
from tools.lab import disasters, wait_for
from tools.lab.shape import Kind
from tools.lab.snapshot import is_ready

ENCRYPTION = "/etc/kubernetes/pki/encryption.yaml"


def members(lab):
    return [host.name for host in lab.shape.hosts(Kind.CONTROL_PLANE, Kind.WORKER)]


def planes(lab):
    return [host.name for host in lab.shape.hosts(Kind.CONTROL_PLANE)]


def uids(lab):
    return {name: node["metadata"]["uid"] for name, node in lab.nodes().items()}


def expire_and_restart(lab):
    """Returns the Nodes' UIDs."""
    before = uids(lab)
    disasters.expire(lab, members(lab))
    disasters.power_cycle(lab, members(lab))
    return before


def assert_healed(lab, before, **variables):
    assert (uids(lab), lab.cordoned()) == (before, set())
    assert all(map(is_ready, lab.nodes().values()))
    assert_converged(lab, **variables)
    assert [host for host in members(lab) if lab.ssh(host, "ls /run/slotwise* || true")] == []


def heal(lab, *arguments, **how):
    with lab.without_api():
        return lab.playbook("upgrade", *arguments, **how)


def kill_at(lab, playbook, task, **variables):
    """The controller dies a moment after that task has begun."""
    with lab.without_api():
        run = lab.start_playbook(playbook, vars=variables, env={"ANSIBLE_SHOW_PER_HOST_START": "true"})
    started = re.compile(rf"\[started TASK: .*{re.escape(task)}")
    wait_for(task, lambda: run.returncode is not None or started.search(run.output), 600, interval=0.02)
    time.sleep(0.25)
    assert run.returncode is None, run.output
    run.kill()
    run.wait(check=False)


def limit_the_quota(lab, host, quota):
    if lab.shape.flavour == "kubespray":
        lab.ssh(host, f"echo ETCD_QUOTA_BACKEND_BYTES={quota} >>/etc/etcd.env && systemctl restart etcd")
    elif "quota-backend-bytes" not in lab.ssh(host, "cat /etc/kubernetes/manifests/etcd.yaml"):
        flag = f"--quota-backend-bytes={quota}"
        edit_manifests(lab, {(host, "etcd"): lambda _spec, container: container["command"].append(flag)})


def turn_on_encryption(lab):
    keys = [{"name": "one", "secret": base64.b64encode(b"0123456789abcdef" * 2).decode()}]
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    config["resources"] = [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": keys}}, {"identity": {}}]}]
    path = ENCRYPTION.replace("pki", "ssl") if lab.shape.flavour == "kubespray" else ENCRYPTION
    for host in planes(lab):
        lab.put(host, path, json.dumps(config), 0o600)
        manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
        flag = f"/- kube-apiserver$/a\\    - --encryption-provider-config={path}"
        lab.ssh(host, f"sed '{flag}' {manifest} >/run/m && mv /run/m {manifest}")

    def all_have_it():
        pods = (lab.get(f"/api/v1/namespaces/kube-system/pods/kube-apiserver-{host}", 5) for host in planes(lab))
        return all(is_ready(pod) and path in json.dumps(pod["spec"]) for pod in pods)

    wait_for("the API servers", all_have_it, 300, interval=1)


def store_the_secret(lab):
    """The one that `assert_restored` looks for. An earlier restore may have brought it back."""
    lab.kubectl("delete", "secret", "precious", "--ignore-not-found")
    lab.kubectl("create", "secret", "generic", "precious", "--from-literal=word=swordfish")


def take_backup(lab, file, **variables):
    """The backup holds the Secret `precious`, and the cluster afterwards does not."""
    store_the_secret(lab)
    lab.playbook("backup", vars={"slotwise_backup_file": file, **variables})
    lab.kubectl("delete", "secret", "precious")
    return file


def restore(lab, file, *arguments, check=True, **variables):
    variables |= {"slotwise_backup_file": file, "skip_confirmation": True}
    return lab.playbook("restore", *arguments, vars=variables, check=check)


def assert_restored(lab, before, **variables):
    secret = wait_for("the API", lambda: lab.get("/api/v1/namespaces/default/secrets/precious"), 30)
    assert base64.b64decode(secret["data"]["word"]) == b"swordfish"
    assert_healed(lab, before, **variables)
    web = lab.workload("web", replicas=1)
    lab.kubectl("scale", "deployment/web", "--replicas=2")
    wait_for("two Ready pods", lambda: sum(map(is_ready, web.pods())) == 2, 120)
    web.delete()


def encrypted_backup(lab):
    turn_on_encryption(lab)
    file = take_backup(lab, lab.directory / "backup.tar")
    assert file.stat().st_mode & 0o777 == 0o600
    assert b"swordfish" not in file.read_bytes() and b"k8s:enc:aescbc" in file.read_bytes()
    return file
