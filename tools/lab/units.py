"""The kubelet's systemd files, as kubeadm expects them."""


def kubelet_service(bin_dir: str) -> str:
    return f"""\
[Unit]
Description=kubelet
After=containerd.service
StartLimitIntervalSec=0

[Service]
ExecStart={bin_dir}/kubelet
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


def kubeadm_drop_in(bin_dir: str) -> str:
    return f"""\
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart={bin_dir}/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""
