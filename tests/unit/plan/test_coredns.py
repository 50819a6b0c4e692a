"""What kubeadm 1.34.3 printed on the lab."""

from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.coredns import findings

CGROUPS = "\t[WARNING SystemVerification]: cgroups v1 support is in maintenance mode, please migrate to cgroups v2\n"


def test_a_plugin_is_named_once_and_other_checks_are_left_out():
    plugins = " ".join(f'Plugin "whoami" is unsupported by this migration tool in {at}.' for at in ("1.8.5", "1.12.1"))
    stderr = f"\t[WARNING CoreDNSUnsupportedPlugins]: CoreDNS cannot migrate the following plugins:\n[{plugins}]\n"
    assert findings(CGROUPS + stderr + CGROUPS) == [
        'CoreDNS cannot migrate the following plugins: Plugin "whoami" is unsupported by this migration tool'
    ]


def test_a_release_that_kubeadm_does_not_know_is_a_finding_and_a_cluster_without_coredns_has_none():
    stderr = "\t[WARNING CoreDNSMigration]: CoreDNS will not be upgraded: start version '{}' not supported\n"
    assert findings(stderr.format("1.99.0")) == ["CoreDNS will not be upgraded: start version '1.99.0' not supported"]
    assert findings(stderr.format("")) == []
