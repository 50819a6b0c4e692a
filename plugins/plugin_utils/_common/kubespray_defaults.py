"""The defaults of Kubespray's roles for paths and names, on which its inventories build their own values.

They only fill in the templates of variables that are set. None of them is ever read as a setting.
"""

from collections.abc import Mapping

ON_ANY_LAYOUT: Mapping[str, object] = {
    "kube_config_dir": "/etc/kubernetes",
    "kube_manifest_dir": "{{ kube_config_dir }}/manifests",
    "kube_token_dir": "{{ kube_config_dir }}/tokens",
    "kube_script_dir": "{{ bin_dir }}/kubernetes-scripts",
    "kube_cert_compat_dir": "/etc/kubernetes/pki",
    "kubeadm_patches_dir": "{{ kube_config_dir }}/patches",
    "default_kubelet_config_dir": "{{ kube_config_dir }}/dynamic_kubelet_dir",
    "kubelet_flexvolumes_plugins_dir": "/usr/libexec/kubernetes/kubelet-plugins/volume/exec",
    "kubectl": "{{ bin_dir }}/kubectl --kubeconfig {{ kube_config_dir }}/admin.conf",
    "kube_apiserver_client_cert": "{{ kube_cert_dir }}/ca.crt",
    "kube_apiserver_client_key": "{{ kube_cert_dir }}/ca.key",
    "kube_apiserver_port": 6443,
    "audit_log_name": "audit-logs",
    "audit_log_path": "/var/log/audit/kube-apiserver-audit.log",
    "audit_log_hostpath": "/var/log/kubernetes/audit",
    "audit_log_mountpath": "{{ audit_log_path | dirname }}",
    "audit_policy_name": "audit-policy",
    "audit_policy_file": "{{ kube_config_dir }}/audit-policy/apiserver-audit-policy.yaml",
    "audit_policy_hostpath": "{{ audit_policy_file | dirname }}",
    "audit_policy_mountpath": "{{ audit_policy_hostpath }}",
    "audit_webhook_config_file": "{{ kube_config_dir }}/audit-policy/apiserver-audit-webhook-config.yaml",
    "etcd_config_dir": "/etc/ssl/etcd",
    "etcd_data_dir": "/var/lib/etcd",
    "etcd_events_data_dir": "/var/lib/etcd-events",
    "etcd_script_dir": "{{ bin_dir }}/etcd-scripts",
    "etcd_cert_dir": "{{ kube_cert_dir if etcd_deployment_type == 'kubeadm' else etcd_config_dir ~ '/ssl' }}",
    "kube_etcd_cacert_file": "{{ 'etcd/ca.crt' if etcd_deployment_type == 'kubeadm' else 'ca.pem' }}",
    "kube_etcd_cert_file": (
        "{{ 'apiserver-etcd-client.crt' if etcd_deployment_type == 'kubeadm' "
        "else 'node-' ~ inventory_hostname ~ '.pem' }}"
    ),
    "kube_etcd_key_file": (
        "{{ 'apiserver-etcd-client.key' if etcd_deployment_type == 'kubeadm' "
        "else 'node-' ~ inventory_hostname ~ '-key.pem' }}"
    ),
    "containerd_cfg_dir": "/etc/containerd",
    "containerd_storage_dir": "/var/lib/containerd",
    "containerd_state_dir": "/run/containerd",
    "containerd_systemd_dir": "/etc/systemd/system/containerd.service.d",
    "containerd_static_binary": False,
    "cri_socket": (
        "unix:///var/run/"
        "{{ {'containerd': 'containerd/containerd', 'crio': 'crio/crio', 'docker': 'cri-dockerd'}[container_manager] }}"
        ".sock"
    ),
    "docker_bin_dir": "/usr/bin",
    "nginx_config_dir": "/etc/nginx",
    "haproxy_config_dir": "/etc/haproxy",
    "sysctl_file_path": "/etc/sysctl.d/99-sysctl.conf",
    "local_release_dir": "/tmp/releases",
    "download_cache_dir": "/tmp/kubespray_cache",
    "credentials_dir": "{{ inventory_dir }}/credentials",
    "artifacts_dir": "{{ inventory_dir }}/artifacts",
    "cluster_name": "cluster.local",
    "dns_domain": "{{ cluster_name }}",
    "kube_override_hostname": "{{ inventory_hostname }}",
    "first_kube_control_plane": "{{ groups['kube_control_plane'] | first }}",
    "host_os": "linux",
    "host_architecture": (
        "{{ {'x86_64': 'amd64', 'aarch64': 'arm64', 'armv7l': 'arm'}"
        ".get(ansible_facts.architecture, ansible_facts.architecture) }}"
    ),
    "image_arch": "{{ host_architecture }}",
    "dl_k8s_io_url": "https://dl.k8s.io",
    "github_url": "https://github.com",
    "storage_googleapis_url": "https://storage.googleapis.com",
    "kube_image_repo": "registry.k8s.io",
    "kubeadm_image_repo": "{{ kube_image_repo }}",
    "kube_proxy_image_repo": "{{ kube_image_repo }}/kube-proxy",
    "pod_infra_image_repo": "{{ kube_image_repo }}/pause",
    "docker_image_repo": "docker.io",
    "gcr_image_repo": "gcr.io",
    "github_image_repo": "ghcr.io",
    "quay_image_repo": "quay.io",
}

BY_LAYOUT: Mapping[str, object] = {
    "bin_dir": "/usr/local/bin",
    "kube_cert_dir": "{{ kube_config_dir }}/ssl",
    "container_manager": "containerd",
    "etcd_deployment_type": "host",
    "containerd_bin_dir": "{{ bin_dir }}",
    "runc_bin_dir": "{{ bin_dir }}",
    "kube_owner": "kube",
    "kube_cert_group": "kube-cert",
    "kube_network_plugin": "calico",
    "kube_pods_subnet": "10.233.64.0/18",
    "kube_pods_subnet_ipv6": "fd85:ee78:d8a6:8607::1:0000/112",
    "kube_service_addresses": "10.233.0.0/18",
    "kube_service_addresses_ipv6": "fd85:ee78:d8a6:8607::1000/116",
    "ipv4_stack": True,
    "ipv6_stack": "{{ enable_dual_stack_networks | default(false) }}",
    "kube_pods_subnets": (
        "{{ [kube_pods_subnet if ipv4_stack | bool else '', kube_pods_subnet_ipv6 if ipv6_stack | bool else '']"
        " | select | join(',') }}"
    ),
    "kube_service_subnets": (
        "{{ [kube_service_addresses if ipv4_stack | bool else '',"
        " kube_service_addresses_ipv6 if ipv6_stack | bool else ''] | select | join(',') }}"
    ),
    "nodelocaldns_ip": "169.254.25.10",
    "kube_reserved": False,
    "kube_reserved_cgroups_for_service_slice": "kube.slice",
    "kube_reserved_cgroups": "/{{ kube_reserved_cgroups_for_service_slice }}",
    "system_reserved_cgroups_for_service_slice": "system.slice",
    "system_reserved_cgroups": "/{{ system_reserved_cgroups_for_service_slice }}",
    "kube_service_cgroups": "{{ kube_reserved_cgroups_for_service_slice if kube_reserved | bool else 'system.slice' }}",
    "kubelet_kubelet_cgroups": "/{{ kube_service_cgroups }}/kubelet.service",
    "kubelet_runtime_cgroups": "/{{ kube_service_cgroups }}/{{ container_manager }}.service",
}
"""As on a host that Kubespray built. On another host, each is found out, or else is undefined."""

ALL: Mapping[str, object] = {**ON_ANY_LAYOUT, **BY_LAYOUT}
