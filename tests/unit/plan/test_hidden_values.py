"""A plan hides a secret, still counts it as a change, and gives no hash of it that a reader could try guesses on."""

import tomllib

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import redaction
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Draft, Level, approval, downloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.owned_values import OwnedValues
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.containerd import registry_mirrors
from tests.unit.plan.builders import cluster, host, kubelet, plan, reasons, want

VARIABLES = {
    "a flag": lambda secret: {"kubelet_custom_flags": [f"--manifest-url-header=X-Any:{secret}"]},
    "a URL in a flag": lambda secret: {"kubelet_custom_flags": [f"--manifest-url=https://me:{secret}@pods"]},
    "a URL in a setting": lambda secret: {"kubelet_config_extra_args": {"staticPodURL": f"https://me:a@{secret}@pods"}},
    "a query": lambda secret: {"kubelet_config_extra_args": {"staticPodURL": f"https://pods/?key={secret}"}},
    "a vaulted flag": lambda secret: {"kubelet_custom_flags": [f"--provider-id=vaulted-{secret}"]},
    "a vaulted label": lambda secret: {"node_labels": {"owner": f"vaulted-{secret}"}},
}


@pytest.mark.parametrize("variables", VARIABLES.values(), ids=VARIABLES)
def test_two_secrets_read_alike_and_have_different_keyed_ids(variables):
    redaction.remember(["vaulted-swordfish", "vaulted-trout"])
    (one,), (other,) = (plan(host("w1", variables(secret))).changes for secret in ("swordfish", "trout"))
    assert one.reason == other.reason
    assert "(hidden)" in one.reason
    assert approval.id_of(one, cluster()) != approval.id_of(other, cluster())
    assert approval.id_of(one, cluster()) != approval.id_of(one, cluster(config_uid="another"))


def test_a_running_secret_that_differs_from_the_wanted_one_is_a_change():
    worker = host("w1", VARIABLES["a flag"]("trout"), kubelet=kubelet(flags="--manifest-url-header=X-Any:swordfish"))
    assert reasons(plan(worker)) == ["restart: kubelet --manifest-url-header: running (hidden), wanted (hidden)"]


@pytest.mark.parametrize(
    ("entry", "shown"),
    [
        ({"server": "https://x"}, "the server https://x"),
        (
            {"server": "https://me:p'w@x", "mirrors": [{"host": "me:p]w@m"}, {"host": "[::1]:5000"}]},
            "https://(hidden)@m [::1]:5000, then the server https://(hidden)@x",
        ),
    ],
)
def test_the_plan_shows_a_registrys_mirrors_and_its_server_without_their_logins(entry, shown):
    path = "/etc/containerd/certs.d/docker.io/hosts.toml"
    content = registry_mirrors.parse([{"prefix": "docker.io", **entry}])["docker.io"]
    draft = Draft()
    registry_mirrors.compare({}, OwnedValues(), {path: content}, Level.FILES, draft)
    assert reasons(draft.proposal) == [f"files: the mirrors in {path}: running none, wanted {shown}"]


def test_a_checksum_is_asked_for_with_the_query_of_its_download():
    wanted = want(kubelet_download_url="https://me:a?b@mirror/kubelet?key=c/d")
    (download,) = downloads.of_release(wanted, ["kubelet"], Version.parse("1.34.3"), "amd64", "/bin")
    assert download.checksum == "sha256:https://me:a?b@mirror/kubelet.sha256?key=c/d"


@pytest.mark.parametrize("typed", ["http://me:p@ss/w@proxy:3128", "http://me:p%40ss%2Fw@proxy:3128"])
def test_a_proxys_password_may_have_any_character(typed):
    assert want(https_proxy=typed).proxies == {"https_proxy": "http://me:p%40ss%2Fw@proxy:3128"}


def test_a_server_with_no_mirror_gets_the_table_without_which_containerd_ignores_the_file():
    path = "/etc/containerd/certs.d/docker.io/hosts.toml"
    content = registry_mirrors.parse([{"prefix": "docker.io", "server": "https://x"}])["docker.io"]
    assert tomllib.loads(content) == {"server": "https://x", "host": {}}
    for running, differs in ((content, False), ('server = "https://x"\n', True)):
        writes = registry_mirrors.compare({path: running}, OwnedValues(), {path: content}, Level.FILES, Draft())
        assert bool(writes) == differs
