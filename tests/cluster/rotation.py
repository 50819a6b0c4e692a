"""Clients that use a cluster while it is rotated, and the old credentials that it has to refuse afterwards."""

import base64
import http.client
import json
import ssl
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import yaml

from tests.cluster import hardening
from tests.cluster.outside import running_flags
from tools.lab import audit, images, wait_for
from tools.lab.shell import write

ALL = "ca,etcd_ca,front_proxy_ca,service_account_key,encryption_key"
LEGACY = "/api/v1/namespaces/default/secrets/legacy"
_CALLS = "var/log/caller.log"
_CALLER = f"""
trap exit TERM
account=/var/run/secrets/kubernetes.io/serviceaccount
ca=/run/caller-$HOSTNAME.crt; cp $account/ca.crt /host$ca; token=$(cat $account/token)
touch /tmp/ready
while :; do
  code=$(chroot /host curl -sS -m 5 -o /dev/null -w %{{http_code}} --cacert $ca -H "Authorization: Bearer $token" \\
    https://$KUBERNETES_SERVICE_HOST/api 2>&1)
  echo $code $(date +%T) >>/host/{_CALLS}; sleep 0.5
done
"""


def prepare(lab):
    """Returns a budgeted workload. Another, `caller`, reads its token and its CA only once."""
    lab.follows_rotations = True
    lab.inventory.more_group_vars("all", kube_encrypt_secret_data=True)
    hardening.create_secret(lab)
    lab.playbook("upgrade", timeout=1800)
    metadata = {"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}}
    lab.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"}
    )
    container = {
        "image": images.BUSYBOX,
        "command": ["sh", "-c", f"mkdir -p /tmp; {_CALLER}"],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "test -e /tmp/ready"]}, "periodSeconds": 1},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    volumes = [{"name": "host", "hostPath": {"path": "/"}}]
    lab.workload("caller", replicas=1, nodes=["w1"], container=container, pod={"volumes": volumes})
    wait_for("the first call", lambda: calls_from_inside(lab)[-1].startswith("200"))
    return lab.workload(replicas=2)


def calls_from_inside(lab):
    return (lab.disk("w1") / _CALLS).read_text().splitlines() or [""]


def status_with(lab, kubeconfig, *, token="", verifies=True, user=""):
    """The API's answer to a request with that kubeconfig's text, or else with a token; or why there is none."""
    config = yaml.safe_load(kubeconfig)
    trusted = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
    tls = ssl.create_default_context(cadata=trusted)
    if not verifies:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    headers = {"X-Remote-User": user, "X-Remote-Group": "system:masters"} if user else {}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    else:
        login = config["users"][0]["user"]
        pems = (base64.b64decode(login[f"client-{part}-data"]).decode() for part in ("certificate", "key"))
        tls.load_cert_chain(write(lab.directory / f"client-{threading.get_ident()}.pem", "".join(pems), 0o600))
    connection = http.client.HTTPSConnection(lab.shape.endpoint, 6443, timeout=5, context=tls)
    with lab.network(), closing(connection):
        try:
            connection.request("GET", "/api" if token else "/api/v1/namespaces/default", headers=headers)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__


@dataclass
class Calls:
    outside: list = field(default_factory=list)
    inside: list = field(default_factory=list)

    @property
    def failures(self):
        return [call for call in (*self.outside, *self.inside) if not call.startswith("200")]


@contextmanager
def calling(lab, kubeconfig_file):
    """The client outside begins with the admin.conf of before, and goes on with whatever the run puts in its place."""
    calls, done, before = Calls(), threading.Event(), len(calls_from_inside(lab))
    write(kubeconfig_file, admin_conf(lab), 0o600)

    def keep_calling():
        while not done.wait(0.3):
            calls.outside.append(f"{status_with(lab, kubeconfig_file.read_text())} {audit.now()}")

    thread = threading.Thread(target=keep_calling, daemon=True)
    thread.start()
    try:
        yield calls
    finally:
        done.set()
        thread.join()
    calls.inside = calls_from_inside(lab)[before:]
    assert len(calls.outside) > 50 and len(calls.inside) > 50
    assert calls.outside[-1].startswith("200") and calls.inside[-1].startswith("200")


def admin_conf(lab):
    return lab.ssh("cp1", "cat /etc/kubernetes/admin.conf")


def _flags(lab):
    return dict(word.removeprefix("--").partition("=")[::2] for word in running_flags(lab, "cp1", "kube-apiserver"))


def legacy_token(lab):
    return base64.b64decode(wait_for("the legacy token", lambda: lab.get(LEGACY).get("data", {}).get("token"))).decode()


class Credentials:
    """What someone who could read a control plane's disk has taken with them."""

    def __init__(self, lab):
        self._lab, flags = lab, _flags(lab)
        self._admin = admin_conf(lab)
        self._token = lab.kubectl("create", "token", "default", "--duration=4h").strip()
        self._legacy = legacy_token(lab)
        self._etcd = lab.ssh("cp1", f"cat {flags['etcd-certfile']} {flags['etcd-keyfile']}")
        proxy = yaml.safe_load(self._admin)
        proxy["users"][0]["user"] = {
            f"client-{part}-data": base64.b64encode(lab.ssh("cp1", f"cat {flags[flag]}").encode()).decode()
            for part, flag in (("certificate", "proxy-client-cert-file"), ("key", "proxy-client-key-file"))
        }
        self._proxy = json.dumps(proxy)
        self.encryption_key = encryption_keys(lab)[0]["secret"]

    def accepted(self):
        """The names of those that still let their holder in. Such a holder does not care whose server it is."""
        lab, flags = self._lab, _flags(self._lab)
        lab.put("cp1", "/run/taken.pem", self._etcd, 0o600)
        url = flags["etcd-servers"].split(",")[0]
        health = lab.ssh("cp1", f"curl -sk --cert /run/taken.pem {url}/health; rm /run/taken.pem", check=False)
        answers = {
            "admin.conf": status_with(lab, self._admin, verifies=False) == 200,
            "token": status_with(lab, self._admin, token=self._token, verifies=False) == 200,
            "legacy token": status_with(lab, self._admin, token=self._legacy, verifies=False) == 200,
            "etcd client": '"health"' in health,
            "front proxy": status_with(lab, self._proxy, user="someone", verifies=False) == 200,
        }
        return {name for name, is_accepted in answers.items() if is_accepted}


EVERY_CREDENTIAL = {"admin.conf", "token", "legacy token", "etcd client", "front proxy"}


def encryption_keys(lab):
    config = yaml.safe_load(lab.ssh("cp1", f"cat {_flags(lab)['encryption-provider-config']}"))
    return [
        key for provider in config["resources"][0]["providers"] for key in provider.get("secretbox", {}).get("keys", ())
    ]


def assert_rotated(lab, taken, output):
    assert taken.accepted() == set()
    keys = encryption_keys(lab)
    assert taken.encryption_key not in [key["secret"] for key in keys]
    assert {value.split(b":")[4].decode() for value in hardening.stored_secrets(lab)} == {keys[0]["name"]}
    assert base64.b64decode(lab.get(hardening.SECRET)["data"]["a"]).decode() == hardening.PLAINTEXT
    assert status_with(lab, admin_conf(lab), token=legacy_token(lab)) == 200
    assert "PRIVATE KEY" not in output and keys[0]["secret"] not in output

    of_aggregated = lab.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")["data"]
    assert [of_aggregated[f"{kind}client-ca-file"].count("BEGIN") for kind in ("", "requestheader-")] == [1, 1]
    for host in lab.nodes():
        assert lab.ssh(host, "ls -d /var/lib/slotwise/rotation* /etc/kubernetes/*/ca-signer.crt", check=False) == ""
