"""One setting of each kind of component, on the shared lab."""

import pytest

from tests.cluster.outside import assert_converged, failed, kubeadm_config, levels, refused, running_flags, watching

HOSTS = "/etc/containerd/certs.d"


@pytest.mark.long
def test_a_schedulers_flag_restarts_it_alone_and_one_that_it_rejects_is_refused_or_taken_back(lab):
    def flags(**given):
        return {"kube_kubeadm_scheduler_extra_args": given}

    config = kubeadm_config(lab)
    assert "unknown flag: --nonesuch" in refused(lab, "upgrade", **flags(nonesuch=1))
    missing = flags(config="/nonesuch.yaml")
    assert "/nonesuch.yaml, which is in none of its volumes" in refused(lab, "upgrade", **missing)
    output, effects = failed(lab, "upgrade", **missing, slotwise_waive_checks="flags")
    assert "/nonesuch.yaml: no such file" in output and "The control plane on cp1 was rolled back" in output
    assert effects.restarted == ["cp1 kube-scheduler"]
    with watching(lab) as effects:
        lab.playbook("upgrade", vars=flags(v=3))
    assert (effects.restarted, effects.cordons) == (["cp1 kube-scheduler"], [])
    assert "--v=3" in running_flags(lab, "cp1", "kube-scheduler")
    assert {"name": "v", "value": "3"} in kubeadm_config(lab)["scheduler"]["extraArgs"]
    untemplated = lab.playbook("plan", vars={"kube_kubeadm_scheduler_extra_args": "{{ of_a_role }}"}).output
    assert "ignored: kube_kubeadm_scheduler_extra_args" in untemplated and "Nothing to do." in untemplated
    lab.playbook("upgrade")
    assert kubeadm_config(lab) == config
    assert_converged(lab)


@pytest.mark.long
def test_a_lone_api_server_that_does_not_come_up_is_put_back_with_no_api_to_help(lab):
    output, effects = failed(lab, "upgrade", kube_apiserver_enable_admission_plugins=["Nonesuch"])
    assert "Nonesuch" in output.partition("From the log")[2] and "The control plane on cp1 was rolled back" in output
    assert effects.restarted == ["cp1 kube-apiserver"]
    assert_converged(lab)


@pytest.mark.long
def test_an_audit_log_gets_a_policy_and_its_volumes(lab):
    audit = {"audit_policy_file": "/etc/own/policy.yaml", "audit_log_path": "/var/log/own/audit.log"}
    # The checks of a run read the log that this moves.
    with lab.without_api():
        lab.playbook("upgrade", vars={"kubernetes_audit": True, **audit})
        lab.kubectl("get", "secrets")
        assert '"level":"Metadata"' in lab.ssh("cp1", "grep /secrets /var/log/kubernetes/audit/audit.log")
        lab.playbook("upgrade")
    assert lab.ssh("cp1", "ls /etc/own") == ""
    assert_converged(lab)


@pytest.mark.long
def test_a_mirror_restarts_containerd_only_to_set_config_path_and_its_password_is_not_shown(lab):
    def mirror(prefix):
        host = {"host": "https://registry.lab", "header": {"Authorization": "Basic swordfish"}}
        return {"prefix": prefix, "mirrors": [host]}

    login = {"containerd_registry_auth": [{"registry": "registry.lab", "username": "me", "password": "swordfish"}]}
    lab.inventory.host_vars("w3", containerd_registries_mirrors=[mirror("one.invalid")], **login)
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "-vvv", "--diff").output
    assert (effects.restarted, effects.of("pod"), effects.cordons) == (["w3 containerd"], [], [])
    assert "swordfish" not in output
    assert lab.ssh("w3", f"stat -c %a /etc/containerd/config.toml {HOSTS}/*/*").split() == ["600", "600"]

    lab.inventory.host_vars("w3", containerd_registries_mirrors=[mirror("two.invalid")], **login)
    assert levels(lab.plan()) == {"w3": "files"}
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.slots, lab.ssh("w3", f"ls {HOSTS}")) == ([], [], "two.invalid\n")
    container = {"name": "main", "image": "two.invalid/busybox:1"}
    spec = {"nodeName": "w3", "containers": [container]}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mirrored"}, "spec": spec})
    lab.kubectl("wait", "pod/mirrored", "--for=condition=Ready", "--timeout=90s")
    lab.kubectl("delete", "pod/mirrored")

    lab.inventory.host_vars("w3")
    # The mirror is the only way to two.invalid, whose image the host now has.
    lab.playbook("upgrade", vars={"slotwise_waive_checks": "image-pull"})
    assert lab.ssh("w3", "grep -rl swordfish /etc/containerd || true") == ""
    assert_converged(lab)
