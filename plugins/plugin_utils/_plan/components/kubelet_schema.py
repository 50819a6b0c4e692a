"""The names and types of the kubelet's settings, up to 1.36, and the flags and Kubespray variables that set them."""

import enum
import re
from typing import Any


class Kind(enum.Enum):
    BOOL = "true or false"
    INT = "a whole number"
    FLOAT = "a number"
    TEXT = "text"
    DURATION = "a duration"
    QUANTITY = "a quantity"
    TEXTS = "a list of texts"
    ANY = "anything"


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


EVERY_KEY = "*"
_SIGNALS = """memory.available nodefs.available nodefs.inodesFree imagefs.available imagefs.inodesFree
    containerfs.available containerfs.inodesFree pid.available"""
_BUFFER = {"splitStream": Kind.BOOL, "infoBufferSize": Kind.QUANTITY}

SCHEMA: dict[str, Any] = {
    **_all(
        Kind.BOOL,
        """cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
        enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
        failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains
        mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault
        serializeImagePulls serverTLSBootstrap singleProcessOOMKill""",
    ),
    **_all(
        Kind.INT,
        """containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort
        imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst
        kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj
        podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS""",
    ),
    **_all(
        Kind.DURATION,
        """containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod
        fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency
        nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods
        streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod""",
    ),
    **_all(
        Kind.TEXT,
        """address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy
        containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress
        imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup kubeletCgroups
        memoryManagerPolicy memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf
        showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile
        tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope volumePluginDir""",
    ),
    **_all(
        Kind.TEXTS,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    **_all(Kind.ANY, "registerWithTaints reservedMemory shutdownGracePeriodByPodPriority tlsCurvePreferences"),
    **_all({EVERY_KEY: Kind.TEXT}, "cpuManagerPolicyOptions qosReserved topologyManagerPolicyOptions"),
    **_all(_all(Kind.QUANTITY, "cpu memory ephemeral-storage pid"), "kubeReserved systemReserved"),
    **_all(_all(Kind.QUANTITY, _SIGNALS), "evictionHard evictionMinimumReclaim evictionSoft"),
    "evictionSoftGracePeriod": _all(Kind.DURATION, _SIGNALS),
    "containerLogMaxSize": Kind.QUANTITY,
    "memoryThrottlingFactor": Kind.FLOAT,
    "featureGates": {EVERY_KEY: Kind.BOOL},
    "staticPodURLHeader": {EVERY_KEY: Kind.TEXTS},
    "authentication": {
        "anonymous": {"enabled": Kind.BOOL},
        "webhook": {"enabled": Kind.BOOL, "cacheTTL": Kind.DURATION},
        "x509": {"clientCAFile": Kind.TEXT},
    },
    "authorization": {"mode": Kind.TEXT, "webhook": _all(Kind.DURATION, "cacheAuthorizedTTL cacheUnauthorizedTTL")},
    "crashLoopBackOff": {"maxContainerRestartPeriod": Kind.DURATION},
    "logging": {
        "format": Kind.TEXT,
        "flushFrequency": Kind.DURATION,
        "verbosity": Kind.INT,
        "vmodule": Kind.ANY,
        "options": {"text": _BUFFER, "json": _BUFFER},
    },
    "memorySwap": {"swapBehavior": Kind.TEXT},
    "tracing": {"endpoint": Kind.TEXT, "samplingRatePerMillion": Kind.INT},
    "userNamespaces": {"idsPerPod": Kind.INT},
}

# Most flags are the setting's name with dashes.
FLAGS: dict[str, str] = {re.sub(r"\W", "", name).lower(): name for name in SCHEMA} | {
    flag.replace("-", ""): name
    for flag, name in {
        "anonymous-auth": "authentication/anonymous/enabled",
        "authentication-token-webhook": "authentication/webhook/enabled",
        "authentication-token-webhook-cache-ttl": "authentication/webhook/cacheTTL",
        "authorization-mode": "authorization/mode",
        "authorization-webhook-cache-authorized-ttl": "authorization/webhook/cacheAuthorizedTTL",
        "authorization-webhook-cache-unauthorized-ttl": "authorization/webhook/cacheUnauthorizedTTL",
        "client-ca-file": "authentication/x509/clientCAFile",
        "contention-profiling": "enableContentionProfiling",
        "event-qps": "eventRecordQPS",
        "image-gc-high-threshold": "imageGCHighThresholdPercent",
        "image-gc-low-threshold": "imageGCLowThresholdPercent",
        "kube-api-content-type": "contentType",
        "log-flush-frequency": "logging/flushFrequency",
        "logging-format": "logging/format",
        "manifest-url": "staticPodURL",
        "minimum-image-ttl-duration": "imageMinimumGCAge",
        "pod-manifest-path": "staticPodPath",
        "pod-max-pids": "podPidsLimit",
        "registry-qps": "registryPullQPS",
        "reserved-cpus": "reservedSystemCPUs",
        "v": "logging/verbosity",
    }.items()
}

VARIABLES: dict[str, str] = {
    "eviction_hard": "evictionHard",
    "kube_read_only_port": "readOnlyPort",
    "kubelet_authentication_token_webhook": "authentication/webhook/enabled",
    "kubelet_cgroup_driver": "cgroupDriver",
    "kubelet_cpu_manager_policy": "cpuManagerPolicy",
    "kubelet_cpu_manager_policy_options": "cpuManagerPolicyOptions",
    "kubelet_event_record_qps": "eventRecordQPS",
    "kubelet_fail_cgroup_v1": "failCgroupV1",
    "kubelet_fail_swap_on": "failSwapOn",
    "kubelet_healthz_bind_address": "healthzBindAddress",
    "kubelet_healthz_port": "healthzPort",
    "kubelet_image_gc_high_threshold": "imageGCHighThresholdPercent",
    "kubelet_image_gc_low_threshold": "imageGCLowThresholdPercent",
    "kubelet_logfiles_max_nr": "containerLogMaxFiles",
    "kubelet_logfiles_max_size": "containerLogMaxSize",
    "kubelet_make_iptables_util_chains": "makeIPTablesUtilChains",
    "kubelet_max_parallel_image_pulls": "maxParallelImagePulls",
    "kubelet_max_pods": "maxPods",
    "kubelet_pod_pids_limit": "podPidsLimit",
    "kubelet_protect_kernel_defaults": "protectKernelDefaults",
    "kubelet_rotate_certificates": "rotateCertificates",
    "kubelet_rotate_server_certificates": "serverTLSBootstrap",
    "kubelet_seccomp_default": "seccompDefault",
    "kubelet_shutdown_grace_period": "shutdownGracePeriod",
    "kubelet_shutdown_grace_period_critical_pods": "shutdownGracePeriodCriticalPods",
    "kubelet_status_update_frequency": "nodeStatusUpdateFrequency",
    "kubelet_streaming_connection_idle_timeout": "streamingConnectionIdleTimeout",
    "kubelet_topology_manager_policy": "topologyManagerPolicy",
    "kubelet_topology_manager_scope": "topologyManagerScope",
    **{
        f"{scope}_{resource.replace('-', '_')}_reserved": f"{scope}Reserved/{resource}"
        for scope in ("kube", "system")
        for resource in ("cpu", "memory", "ephemeral-storage", "pid")
    },
}
