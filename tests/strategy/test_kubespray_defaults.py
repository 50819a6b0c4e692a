"""Values built on Kubespray's defaults and on facts. Each release of ansible-core templates in its own way."""

import json
import platform
from pathlib import Path

PLUGINS = {"ANSIBLE_ACTION_PLUGINS": str(Path(__file__).with_name("action_plugins"))}
BUILT = {
    "kubeadm_patches_dir": ("{{ kube_config_dir }}/patches", "/etc/kubernetes/patches"),
    "kube_oidc_ca_file": ("{{ kube_cert_dir }}/ca.pem", "/etc/kubernetes/ssl/ca.pem"),
    "pod_infra_image_repo": ("{{ kube_image_repo }}/pause", "registry.k8s.io/pause"),
    "kubelet_custom_flags": (["--cluster-domain={{ dns_domain }}"], ["--cluster-domain=cluster.local"]),
    "node_labels": ({"machine": "{{ ansible_architecture }}"}, {"machine": platform.machine()}),
}


def test_defaults_fill_in_templates_yield_to_the_inventory_and_are_no_settings_themselves(project):
    own = {
        "plain": {},
        "moved": {"kube_config_dir": "/opt/k8s"},
        "misspelt": {"kubeadm_patches_dir": "{{ kube_confg_dir }}/patches"},
    }
    typed = {name: value for name, (value, _read) in BUILT.items()}
    project.inventory(kube_control_plane={"hosts": own, "vars": {**typed, "shown": []}})
    project.write("host_vars/plain.yml", {"shown": [*BUILT, "bin_dir"]})
    project.run({"hosts": "all", "gather_facts": False, "tasks": [{"read_variables": {}}]}, env=PLUGINS)

    plain, moved, misspelt = (json.loads((project.directory / f"{host}.json").read_text()) for host in own)
    assert (plain["problems"], plain["untemplated"]) == ([], [])
    assert plain["values"] == {"bin_dir": None, **{name: read for name, (_value, read) in BUILT.items()}}
    assert (plain["patches_dir"], moved["patches_dir"]) == ("/etc/kubernetes/patches", "/opt/k8s/patches")
    (problem,) = misspelt["problems"]
    assert "kubeadm_patches_dir" in problem and "kube_confg_dir" in problem
