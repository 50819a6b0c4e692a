"""Every variable either gets a marked secret here, or is declared unable to hold one."""

MARK = "Marked7"
LOGIN = f"me:{MARK}p@ss/{MARK}word@"


def with_login(url):
    return url.replace("://", f"://{LOGIN}", 1)


def downloads(mirror, github, proxy):
    release = with_login(f"{mirror}/release/v{{{{ kube_version }}}}/bin/linux/{{{{ image_arch }}}}")
    return {
        "http_proxy": with_login(proxy),
        "https_proxy": with_login(proxy),
        "dl_k8s_io_url": with_login(mirror),
        "github_url": with_login(github),
        **{f"{name}_download_url": f"{release}/{name}?sig={MARK}" for name in ("kubeadm", "kubectl", "kubelet")},
        **{
            f"{name}_download_url": f"{with_login(github)}/{name}?sig={MARK}" for name in ("containerd", "runc", "etcd")
        },
    }


def gates(status):
    """The command quotes its own token, as curl would."""
    command = f"echo the token {MARK}gate is refused; exit {status}"
    return {"slotwise_gates": [command, {"command": command, "delegate_to": "localhost"}]}


FOR_WORKERS = {
    "kubelet_config_extra_args": {"staticPodURLHeader": {"X-Any": [f"{MARK}setting"]}},
    "containerd_registry_auth": [{"registry": "private.test", "username": "me", "password": f"{MARK}login"}],
    "containerd_registries_mirrors": [
        {
            "prefix": "private.test",
            "mirrors": [{"host": f"https://me:{MARK}@mirror.test", "header": {"X-Any": f"{MARK}header"}}],
        }
    ],
}
"""These are applied."""

_FLAGS = {"client-secret": f"{MARK}flag", "webhook": with_login("https://hook.test")}
ONLY_PLANNED = {
    "kubelet_custom_flags": [f"--manifest-url-header=X-Any:{MARK}flag"],
    "kubelet_config_extra_args": {"staticPodURL": with_login(f"https://pods.test/?key={MARK}")},
    "kube_kubeadm_apiserver_extra_args": _FLAGS,
    "kube_kubeadm_controller_extra_args": _FLAGS,
    "kube_kubeadm_scheduler_extra_args": _FLAGS,
    "rolling_slots_webhook_url": f"http://127.0.0.1:9/hooks/{MARK}path",
    "rolling_slots_gates": [f"curl --header 'Authorization: Bearer {MARK}gate' http://127.0.0.1:9"],
    "kube_oidc_url": with_login("https://issuer.test"),
    "kubernetes_audit_webhook": True,
    "audit_webhook_server_url": f"https://sink.test/{MARK}path",
    "audit_webhook_server_extra_args": {"proxy-url": with_login("https://proxy.test")},
    "kube_webhook_token_auth": True,
    "kube_webhook_token_auth_url": f"https://who.test/{MARK}path",
    "kube_webhook_authorization_url": f"https://may.test/{MARK}path",
    "kube_encrypt_secret_data": True,
    "kube_encrypt_token": f"{MARK}{'k' * 25}",
    "kube_scheduler_extenders": [{"urlPrefix": f"https://extender.test/{MARK}path", "tlsConfig": {"keyData": MARK}}],
}
"""The programs that get these would show them themselves: in their logs, their arguments and their mirror pods."""

VAULTED = {"kube_oidc_client_id": f"{MARK}vaulted"}
"""Nothing but its coming from a vault says that this is a secret."""

HARMLESS = """
    access_ip allow_ungraceful_removal ansible_host apiserver_extra_volumes audit_log_hostpath audit_log_maxage
    audit_log_maxbackups audit_log_maxsize audit_log_mountpath audit_log_name audit_log_path audit_policy_custom_rules
    audit_policy_file audit_webhook_batch_max_size audit_webhook_batch_max_wait audit_webhook_config_file
    audit_webhook_mode authorization_modes bin_dir calico_datastore certificates_duration certificates_key_size
    cilium_identity_allocation_mode
    cni_bin_owner kube_reserved_cgroups_for_service_slice system_reserved_cgroups_for_service_slice
    containerd_additional_runtimes containerd_archive_checksum
    containerd_archive_checksums containerd_debug_level containerd_default_runtime containerd_discard_unpacked_layers
    containerd_enable_unprivileged_icmp containerd_enable_unprivileged_ports containerd_image_pull_progress_timeout
    containerd_max_container_log_line_size containerd_metrics_address containerd_snapshotter
    containerd_static_archive_checksum containerd_static_archive_checksums containerd_static_binary containerd_version
    controller_manager_extra_volumes coredns_version deploy_container_engine download_cache_dir download_localhost
    drain_fallback_enabled drain_fallback_grace_period drain_fallback_retries drain_fallback_retry_delay_seconds
    drain_fallback_timeout drain_grace_period drain_nodes drain_pod_selector drain_retries drain_retry_delay_seconds
    drain_timeout etcd_binary_checksum etcd_binary_checksums etcd_cert_dir etcd_compaction_retention
    etcd_election_timeout etcd_extra_vars etcd_heartbeat_interval etcd_listen_metrics_urls etcd_log_level
    etcd_max_request_bytes etcd_member_name etcd_metrics etcd_quota_backend_bytes etcd_snapshot_count
    etcd_tls_cipher_suites etcd_version event_ttl_duration eviction_hard force_etcd_cert_refresh ip ip6
    kube_api_aggregator_routing kube_api_anonymous_auth kube_api_runtime_config
    kube_apiserver_admission_control_config_file kube_apiserver_admission_event_rate_limits
    kube_apiserver_admission_plugins_podnodeselector_default_node_selector
    kube_apiserver_authentication_config_anonymous kube_apiserver_authentication_config_jwt
    kube_apiserver_authorization_config_authorizers kube_apiserver_bind_address kube_apiserver_disable_admission_plugins
    kube_apiserver_enable_admission_plugins kube_apiserver_etcd_compaction_interval kube_apiserver_feature_gates
    kube_apiserver_node_port_range kube_apiserver_pod_eviction_not_ready_timeout_seconds
    kube_apiserver_pod_eviction_unreachable_timeout_seconds kube_apiserver_request_timeout
    kube_apiserver_service_account_lookup kube_apiserver_use_authentication_config_file
    kube_apiserver_use_authorization_config_file kube_ca_cert_validity_period kube_cert_group kube_cert_validity_period
    kube_controller_feature_gates kube_controller_manager_bind_address
    kube_controller_manager_leader_elect_lease_duration kube_controller_manager_leader_elect_renew_deadline
    kube_controller_node_monitor_grace_period kube_controller_node_monitor_period
    kube_controller_terminated_pod_gc_threshold kube_cpu_reserved kube_encryption_algorithm kube_encryption_resources
    kube_ephemeral_storage_reserved kube_feature_gates kube_log_level kube_memory_reserved kube_network_plugin
    kube_oidc_auth kube_oidc_ca_file kube_oidc_groups_claim kube_oidc_groups_prefix kube_oidc_username_claim
    kube_oidc_username_prefix kube_override_hostname kube_owner kube_pid_reserved kube_pod_security_default_audit
    kube_pod_security_default_audit_version kube_pod_security_default_enforce kube_pod_security_default_enforce_version
    kube_pod_security_default_warn kube_pod_security_default_warn_version kube_pod_security_exemptions_namespaces
    kube_pod_security_exemptions_runtime_class_names kube_pod_security_exemptions_usernames
    kube_pod_security_use_default kube_profiling kube_proxy_bind_address kube_proxy_client_accept_content_types
    kube_proxy_client_burst kube_proxy_client_content_type kube_proxy_client_kubeconfig kube_proxy_client_qps
    kube_proxy_config_sync_period kube_proxy_conntrack_max_per_core kube_proxy_conntrack_min
    kube_proxy_conntrack_tcp_close_wait_timeout kube_proxy_conntrack_tcp_established_timeout kube_proxy_enable_profiling
    kube_proxy_exclude_cidrs kube_proxy_feature_gates kube_proxy_healthz_bind_address kube_proxy_masquerade_all
    kube_proxy_masquerade_bit kube_proxy_metrics_bind_address kube_proxy_min_sync_period kube_proxy_mode
    kube_proxy_nodeport_addresses kube_proxy_nodeport_addresses_cidr kube_proxy_oom_score_adj kube_proxy_port_range
    kube_proxy_remove kube_proxy_scheduler kube_proxy_strict_arp kube_proxy_sync_period kube_proxy_tcp_fin_timeout
    kube_proxy_tcp_timeout kube_proxy_udp_timeout kube_read_only_port kube_reserved kube_reserved_cgroups
    kube_resolv_conf kube_resource_quota_limited_resources kube_scheduler_bind_address kube_scheduler_feature_gates
    kube_scheduler_profiles kube_version kube_webhook_authorization kube_webhook_authorization_url_skip_tls_verify
    kube_webhook_token_auth_ca_data kube_webhook_token_auth_url_skip_tls_verify kubeadm_checksums
    kubeadm_ignore_preflight_errors kubeadm_join_timeout kubeadm_patches_dir kubectl_checksums
    kubelet_authentication_token_webhook kubelet_authorization_mode_webhook kubelet_bind_address kubelet_cgroup_driver
    kubelet_checksums kubelet_cpu_manager_policy kubelet_cpu_manager_policy_options kubelet_enforce_node_allocatable
    kubelet_event_record_qps kubelet_fail_cgroup_v1 kubelet_fail_swap_on kubelet_feature_gates
    kubelet_healthz_bind_address kubelet_healthz_port kubelet_image_gc_high_threshold kubelet_image_gc_low_threshold
    kubelet_logfiles_max_nr kubelet_logfiles_max_size kubelet_make_iptables_util_chains kubelet_max_parallel_image_pulls
    kubelet_max_pods kubelet_pod_pids_limit kubelet_preferred_address_types kubelet_protect_kernel_defaults
    kubelet_rotate_certificates kubelet_rotate_server_certificates kubelet_seccomp_default kubelet_secure_addresses
    kubelet_shutdown_grace_period kubelet_shutdown_grace_period_critical_pods kubelet_status_update_frequency
    kubelet_streaming_connection_idle_timeout kubelet_swap_behavior kubelet_systemd_hardening
    kubelet_topology_manager_policy kubelet_topology_manager_scope kubernetes_audit no_proxy node node_labels
    node_taints pod_infra_image_repo pod_infra_image_tag pod_infra_version post_upgrade_hooks remove_anonymous_access
    rolling_slots_canary_soak slotwise_note slotwise_os_updates
    slotwise_kubeconfig_file slotwise_rotate slotwise_rotate_back slotwise_rotate_keep_old
    reset_nodes rolling_slots_api_servers rolling_slots_canary rolling_slots_context rolling_slots_deadline
    rolling_slots_drains rolling_slots_duration_hint rolling_slots_exempt_nodes rolling_slots_group_limit
    rolling_slots_kubeconfig rolling_slots_kured rolling_slots_lease_seconds rolling_slots_limit_per_label
    rolling_slots_limits rolling_slots_maintenance_windows rolling_slots_max_failures rolling_slots_namespace
    rolling_slots_node_name rolling_slots_order rolling_slots_report_html rolling_slots_report_json
    rolling_slots_steering rolling_slots_step rolling_slots_timezone rolling_slots_wait_timeout rolling_slots_window
    rolling_slots_window_of rolling_slots_zone_label runc_binary_checksum runc_checksums runc_version
    scheduler_extra_volumes skip_confirmation slotwise_after_tasks slotwise_allow_patch_downgrade slotwise_approved_plan
    slotwise_backup_identity slotwise_backup_keep slotwise_backup_recipients slotwise_cluster_name
    slotwise_backup_before_upgrade slotwise_backup_file slotwise_before_tasks slotwise_certificate_renewal_window
    slotwise_destroyed_hosts slotwise_discard_edits slotwise_drain_delete_emptydir_data slotwise_drain_detach_timeout
    slotwise_drain_dynamic_budgets slotwise_drain_force slotwise_drain_surge slotwise_drain_surge_ahead
    slotwise_etcd_client slotwise_etcd_defragment slotwise_fail_on_drift slotwise_fail_on_not_compared
    slotwise_force_level slotwise_ignore_daemonsets slotwise_ignore_variables slotwise_join_like
    slotwise_kubelet_new_keys slotwise_label_change slotwise_list_not_compared slotwise_metrics_file slotwise_packages
    slotwise_plan_file slotwise_plan_markdown_file slotwise_ready_timeout slotwise_reboot slotwise_remove_local_volumes
    slotwise_steer slotwise_steer_force slotwise_steer_group slotwise_steer_node slotwise_steer_reason slotwise_strategy
    slotwise_upgrade_path slotwise_version_change slotwise_waive_checks supplementary_addresses_in_ssl_keys
    system_cpu_reserved system_ephemeral_storage_reserved system_memory_reserved system_pid_reserved system_reserved
    system_reserved_cgroups tls_cipher_suites tls_min_version upgrade_node_fail_if_drain_fails
    upgrade_node_uncordon_after_drain_failure
""".split()  # noqa: SIM905
"""Numbers, choices, paths, and names that the cluster shows to anyone who can read it."""
