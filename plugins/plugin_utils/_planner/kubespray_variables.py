"""Which names are variables of Kubespray v2.31.0, so that the plan can say which of them it does not compare.

A name that ends in * is a prefix. Words that other roles and operators use too, such as docker, dns or ntp, are never a
prefix on their own. Facts that Kubespray's tasks set for themselves under everyday names are left out.
"""

from collections.abc import Iterable

from .. import _subjects
from .._kube.draining import drain_options
from . import options

_BY_SUBJECT = {
    "control plane": """
        kube_apiserver_* kube_api_aggregator_routing kube_api_anonymous_auth kube_api_runtime_config kube_controller_*
        kube_scheduler_* kube_kubeadm_* kubeadm_* scheduler_plugins_* apiserver_extra_volumes scheduler_extra_volumes
        controller_manager_extra_volumes control_plane_health_retries control_plane_node_become_ready_tries
        first_kube_control_plane* event_ttl_duration discovery_timeout kube_feature_gates kube_log_level kube_profiling
        kube_resource_quota_* cluster_name k8s_image_pull_policy k8s_namespace""",
    "authentication, audit and encryption": """
        kube_oidc_* kube_webhook_* kube_token_* kube_pod_security_* authorization_modes rbac_enabled
        remove_anonymous_access kubernetes_audit* audit_policy_* audit_webhook_* audit_log_hostpath audit_log_maxage
        audit_log_maxbackups audit_log_maxsize audit_log_mountpath audit_log_name audit_log_path kube_encrypt_*
        kube_encryption_* secrets_encryption_query tls_cipher_suites tls_min_version credentials_dir""",
    "certificates and etcd": """
        kube_cert_* kube_ca_cert_* kube_external_ca_mode kube_asymmetric_encryption_algorithm auto_renew_certificates*
        cert_files cert_management gen_certs sync_certs force_certificate_regeneration ssl_ca_dirs etcd_*
        kube_etcd_*""",
    "the API server's load balancer": """
        loadbalancer_apiserver* apiserver_loadbalancer_domain_name kube_vip_* nginx_config_dir nginx_digest_checksum
        nginx_image_repo nginx_image_tag haproxy_config_dir haproxy_digest_checksum haproxy_image_repo
        haproxy_image_tag""",
    "the kubelet": """
        kubelet_* default_kubelet_config_dir kube_reserved* system_reserved* kube_service_cgroups kube_resolv_conf
        eviction_hard_control_plane kube_node_addresses pod_infra_* node_feature_discovery_*""",
    "container runtimes": """
        container_manager* deploy_container_engine containerd_* crio_* cri_dockerd_* cri_socket crictl_* nerdctl_*
        cri_stop_containers_grace_period runc_* crun_* youki_* gvisor_* kata_containers_* kata_runtimes nri_enabled
        enable_cdi podman_remove_packages_yum""",
    "Docker": """
        docker_bin_dir docker_cgroup_driver docker_cli_version* docker_container_storage_setup* docker_version*
        docker_containerd_version docker_daemon_graph docker_debian_repo_* docker_fedora_repo_* docker_rh_repo_*
        docker_ubuntu_repo_* docker_dns_* docker_image_info_command docker_image_pull_command docker_image_repo
        docker_insecure_registries docker_iptables_enabled docker_log_opts docker_mount_flags docker_options
        docker_orphan_clean_up docker_package_info docker_plugins docker_registry_mirrors docker_remove_packages_*
        docker_repo_info docker_repo_key_* docker_rpm_keepcache docker_storage_options""",
    "addresses and kube-proxy": """
        access_ip6 main_ip main_ips main_access_ip main_access_ips ping_access_ip ipv4_stack ipv6_stack
        enable_dual_stack_networks kube_network_* kube_pods_subnet* kube_pod_subnet_ipv6 kube_service_addresses*
        kube_service_subnets node_pod_cidr kube_proxy_*""",
    "network plugins": """
        cni_bin_owner cni_binary_checksum* cni_download_url cni_version custom_cni_* cilium_* ciliumcli_* flannel_*
        kube_ovn_* kube_router_* multus_* macvlan_interface enable_nat_default_gateway enable_network_policy
        calico_* calicoctl_* typha_* cluster_id global_as_num local_as peers peer_with_calico_rr peer_with_router ipip
        ipip_mode nat_outgoing nat_outgoing_ipv6 nodeToNodeMeshEnabled policy_controller_extra_tolerations""",
    "DNS": """
        coredns_* deploy_coredns enable_coredns_* nodelocaldns_* enable_nodelocaldns* dnsautoscaler_* dns_autoscaler_*
        enable_dns_autoscaler dns_attempts dns_cores_per_replica dns_cpu_limit dns_cpu_requests dns_domain dns_early
        dns_etchosts dns_extra_tolerations dns_late dns_memory_limit dns_memory_requests dns_min_replicas dns_mode
        dns_nodes_per_replica dns_prevent_single_point_failure dns_replicas dns_servers dns_timeout
        dns_upstream_forward_extra_opts kube_dns_servers manual_dns_server skydns_server* old_dns_domains
        upstream_dns_servers nameservers searchdomains default_searchdomains remove_default_searchdomains ndots
        cloud_resolver resolvconf_mode resolveconf_cloud_init_conf disable_host_nameservers disable_ipv6_dns
        dhclient_supersede dhclientconffile systemd_resolved_disable_stub_listener configured_nameservers
        nameserverentries _nameserverentries""",
    "add-ons": """
        argocd_admin_password argocd_enabled argocd_install_* argocd_namespace argocd_version cert_manager_* metallb_*
        metrics_server_* gateway_api_* prometheus_operator_crds_* alb_ingress_* ingress_alb_* deploy_netchecker
        netcheck_* netchecker_* agent_report_interval helm_archive_checksum* helm_defaults helm_download_url
        helm_enabled helm_repository_defaults helm_update helm_version nvidia_accelerator_enabled
        nvidia_driver_install_* nvidia_driver_version nvidia_gpu_* nvidia_url_end kubernetes_user_manifests_path
        registry_config registry_digest_checksum registry_disk_size registry_enabled registry_htpasswd
        registry_image_repo registry_image_tag registry_ingress_* registry_namespace registry_port
        registry_replica_count registry_service_* registry_storage_* registry_tls_secret registry_version""",
    "storage": """
        csi_* cinder_* aws_ebs_* azure_csi_* gcp_pd_* upcloud_csi_* vsphere_csi_* vsphere_syncer_*
        local_path_provisioner_* local_volume_provisioner_* snapshot_classes snapshot_controller_* storage_classes
        storage_account_type persistent_volumes_enabled expand_persistent_volumes node_volume_attach_limit
        restrict_az_provisioning volume_cross_zone_attachment""",
    "clouds": """
        cloud_provider external_cloud_provider external_hcloud_* external_huawei* external_openstack_*
        external_oracle_* external_vsphere_* network_id openstack_blockstorage_* openstack_cacert openstack_lbaas_*
        azure_aad_client_* azure_cloud azure_location azure_resource_group azure_route_table_* azure_security_group_*
        azure_subnet_name azure_subscription_id azure_tenant_id azure_vmtype azure_vnet_* oci_cloud_controller_*
        oci_compartment_id oci_private_key oci_rate_limit oci_region_id oci_security_list* oci_subnet1_id
        oci_subnet2_id oci_tenancy_id oci_use_instance_principals oci_user_fingerprint oci_user_id oci_vnc_id
        upcloud_cacert upcloud_password upcloud_tolerations upcloud_username vsphere_datacenter vsphere_datastore
        vsphere_insecure vsphere_password vsphere_resource_pool vsphere_scsi_controller_type vsphere_user
        vsphere_vcenter_* vsphere_working_dir""",
    "downloads, mirrors and proxies": """
        downloads download_always_pull download_compress download_container download_defaults download_delegate
        download_force_cache download_keep_remote_cache download_retries download_run_once download_validate_certs
        skip_downloads skip_kubeadm_images local_release_dir image_arch image_command_tool* image_info_command*
        image_pull_command* kube_image_repo gcr_image_repo github_image_repo quay_image_repo github_url get_helm_url
        storage_googleapis_url files_repo* registry_addr registry_host registry_pass registry_user yum_repo
        yum_repo_dir debian_repo ubuntu_repo skopeo_* yq_* additional_no_proxy* no_proxy_exclude_workers
        https_proxy_cert_file proxy_disable_env proxy_env proxy_env_defaults skip_http_proxy_on_os_packages""",
    "the operating system": """
        host_architecture host_os _host_architecture_groups _host_os_groups supported_os_distributions
        allow_unsupported_distribution_setup redhat_os_family_extensions is_fedora_coreos fedora_coreos_packages
        coreos_auto_upgrade coreos_locksmithd_disable centos_fastestmirror_enabled epel_enabled rhel_enable_repos
        rh_subscription_* use_oracle_public_repo openeuler_metalink_enabled ubuntu_stop_unattended_upgrades
        ubuntu_kernel_unattended_upgrades_disabled pkgs pkgs_to_remove pkg_install_retries pkg_install_timeout
        pyyaml_package preinstall_selinux_state disable_fapolicyd additional_sysctl sysctl_file_path
        sysctl_ignore_unknown_keys override_system_hostname adduser addusers minimal_master_memory_mb
        minimal_node_memory_mb leave_etc_backup_files ntp_driftfile ntp_enabled ntp_filter_interface
        ntp_force_sync_immediately ntp_interfaces ntp_manage_config ntp_package ntp_restrict ntp_servers ntp_timezone
        ntp_tinker_panic kube_owner kube_config_dir kube_manifest_dir kube_script_dir""",
    "Kubespray's own runs": """
        any_errors_fatal ignore_assert_errors unsafe_show_logs retry_stagger ssh_bastion_config_name artifacts_dir
        kubeconfig_localhost* kubectl kubectl_alias kubectl_apply_stdin _kubectl_apply_stdin kubectl_binary_checksum
        kubectl_localhost server_side_apply kube_major_version kube_major_next_version kube_next
        kube_version_min_required kubernetes_host_requires_sync upgrade_cluster_setup delete_node_delay_seconds
        delete_node_retries reset_confirmation reset_restart_network flush_iptables""",
    "misspelt in Kubespray itself": "alico_ipv6 calcio_ipam_autoallocateblocks matallb_auto_assign",
}
_WORDS = [word for words in _BY_SUBJECT.values() for word in words.split()]
_NAMES = frozenset(word for word in _WORDS if not word.endswith("*")).union(options.NOT_HONOURED)
_PREFIXES = tuple(word.removesuffix("*") for word in _WORDS if word.endswith("*"))
_ACTED_ON = frozenset((*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES))


def not_compared(names: Iterable[str]) -> list[str]:
    """Those of `names` that are Kubespray's and that the collection does not act on, sorted."""
    return sorted(name for name in set(names) - _ACTED_ON if name in _NAMES or name.startswith(_PREFIXES))
