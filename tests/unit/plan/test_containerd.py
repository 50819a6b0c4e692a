import dataclasses
import tomllib

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import ContainerdSetup
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd_change import (
    WriteMirrors,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages.package_managers import Package
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Program
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.containerd import containerd_config
from tests.unit.plan.builders import (
    SYSTEMD_CGROUP,
    having,
    host,
    kubelet,
    plain_questions,
    plan,
    reasons,
    refusal,
    task_of,
    want,
)

CONFIG, CRI, HOSTS = (
    paths.CONTAINERD_CONFIG,
    "io.containerd.grpc.v1.cri",
    f"{paths.CONTAINERD_HOSTS}/docker.io/hosts.toml",
)
READY = f'version = 2\n[plugins."{CRI}".registry]\nconfig_path = "{paths.CONTAINERD_HOSTS}"\n'
MIRRORS = {"containerd_registries_mirrors": [{"prefix": "docker.io", "mirrors": [{"host": "https://me:swordfish@m"}]}]}


def planned(files, variables, running="1.7.24", package=None, deprecations=(), **changes):
    programs = {name: Program(f"/usr/bin/{name}", running, running, package) for name in ("containerd", "runc")}
    configs = {path: text for path, text in files.items() if path.endswith(".toml") and "hosts" not in path}
    hosts = {path: text for path, text in files.items() if path.endswith("hosts.toml")}
    setup = ContainerdSetup(["/usr/bin/containerd"], configs, hosts, [], "r/pause:3.8", programs, list(deprecations))
    setup = dataclasses.replace(setup, registry_files=[path for path in files if "/certs.d/" in path])
    records = {name: files.get(paths.OWNED_OF[name]) for name in ("containerd", "mirrors")}
    return plan(having(host("w1", variables, **changes), setup, **records))


def applied(files, variables, level):
    decided = planned(files, variables)
    assert (str(decided.level), "swordfish" in " ".join([*reasons(decided), *decided.notes])) == (level, False)
    restart, mirrors = task_of(decided, RestartKubelet), task_of(decided, WriteMirrors)
    writes = [*(mirrors.writes if mirrors else ()), *(restart.containerd.writes if restart else ())]
    files = {path: text for path, text in (files | {each.path: each.content for each in writes}).items() if text}
    assert reasons(planned(files, variables)) == []
    return files


def test_a_mirror_restarts_nothing_and_a_file_that_was_there_comes_back():
    before = {CONFIG: READY, HOSTS: '# theirs\n[host."https://old"]\n'}
    assert applied(applied(before, MIRRORS, "files"), {"containerd_registries_mirrors": []}, "files") == before


def test_kubesprays_spelling_of_a_mirror_is_the_same():
    theirs = (
        'server = "https://docker.io"\r\n[host."https://me:swordfish@m"]\r\n  capabilities = ["resolve","pull"]\r\n'
    )
    assert reasons(planned({CONFIG: READY, HOSTS: f"{theirs}  skip_verify = false\n"}, MIRRORS)) == []


def test_mirrors_in_the_configuration_move_to_files_as_config_path_is_set():
    table = f'[plugins."{CRI}".registry.mirrors."quay.io"]'
    old = f'version = 2 # ours\n{table}\n  endpoint = [\n  "https://a", # near\n "b/v2/quay"]\n'
    after = applied({CONFIG: old}, MIRRORS, "restart")
    assert after[CONFIG] == READY.replace("2\n", "2 # ours\n\n", 1)
    moved = tomllib.loads(after[HOSTS.replace("docker", "quay")])["host"]
    assert {url: "override_path" in options for url, options in moved.items()} == {
        "https://a": False,
        "https://b/v2/quay": True,
    }
    tls = f'version = 2\n[plugins."{CRI}".registry.configs."a".tls]\ninsecure_skip_verify = true\n'
    assert "TLS settings" in refusal(planned({CONFIG: tls}, MIRRORS))


def test_an_idle_file_does_not_replace_mirrors_in_use_nor_come_into_use_unseen():
    old = f'version = 2\n[plugins."{CRI}".registry.mirrors."quay.io"]\nendpoint = ["https://a"]\n'
    quay, idle = HOSTS.replace("docker", "quay"), '[host."https://idle"]\n'
    assert f"{quay} has others" in refusal(planned({CONFIG: old, quay: idle}, MIRRORS))
    assert f"{quay} comes into use" in " ".join(planned({CONFIG: "version = 2\n", quay: idle}, MIRRORS).notes)
    written = applied({CONFIG: old}, MIRRORS, "restart")[quay]
    assert applied({CONFIG: old, quay: written}, MIRRORS, "restart")[quay] == written


@pytest.mark.parametrize(
    ("files", "changed", "line"),
    [
        ({CONFIG: ""}, CONFIG, "version = 2"),
        ({CONFIG: "version = 3\n"}, CONFIG, 'pinned_images]\nsandbox = "r/pause:3.10"'),
        ({CONFIG: "[plugins.cri]\n  sandbox_image = 'x/pause:1'\n"}, CONFIG, '  sandbox_image = "x/pause:3.10"'),
        ({CONFIG: READY, "/etc/containerd/d/a.toml": READY}, "/etc/containerd/d/a.toml", "r/pause:3.10"),
    ],
)
def test_the_sandbox_image_goes_where_containerd_reads_it(files, changed, line):
    after = applied(files, {"pod_infra_version": "3.10"}, "restart")
    assert line in after[changed] and "3.10" not in applied(after, {}, "restart")[changed]


def test_settings_that_are_ignored_for_want_of_a_version_are_not_brought_to_life():
    idle = f'[plugins."{CRI}".containerd.runtimes.runc.options]\nSystemdCgroup = true\n'
    assert "no `version = 2`" in refusal(planned({CONFIG: idle}, {"pod_infra_version": "3.10"}))
    assert reasons(planned({CONFIG: idle}, {"containerd_version": "1.7.24"})) == []
    after = applied({CONFIG: "[plugins.linux]\nshim_debug = true\n"}, {"pod_infra_version": "3.10"}, "restart")
    assert tomllib.loads(after[CONFIG]).keys() == {"plugins"} and "[plugins.cri]" in after[CONFIG].replace('"', "")


def test_a_login_is_not_shown_closes_the_file_and_goes_with_the_variable():
    login = {"containerd_registry_auth": [{"registry": "r:5000", "username": "me", "password": 'swordfish"\\'}]}
    assert task_of(planned({CONFIG: READY}, login), RestartKubelet).containerd.writes[1].private
    after = applied({CONFIG: READY}, login, "restart")
    assert (
        tomllib.loads(after[CONFIG])["plugins"][CRI]["registry"]["configs"]["r:5000"]["auth"]["password"]
        == 'swordfish"\\'
    )
    assert applied(after, {}, "restart") == {CONFIG: READY}


@pytest.mark.parametrize("name", ["containerd_registry_auth", "containerd_registries_mirrors"])
def test_no_error_quotes_a_password(name):
    with pytest.raises(InputError, match=name) as error:
        want(**{name: [{"prefix": "../x", "password": "swordfish"}]})
    assert "swordfish" not in str(error.value)


DOCKERS = "/etc/docker/certs.d"
LISTED = READY.replace(paths.CONTAINERD_HOSTS, f"{paths.CONTAINERD_HOSTS}:{DOCKERS}")


@pytest.mark.parametrize(
    ("there", "directory"),
    [
        ([], paths.CONTAINERD_HOSTS),
        ([f"{DOCKERS}/r:5000/ca.crt"], DOCKERS),
        ([f"{DOCKERS}/r:5000/ca.crt", f"{paths.CONTAINERD_HOSTS}/r:5000/ca.crt"], paths.CONTAINERD_HOSTS),
    ],
)
def test_a_list_as_config_path_becomes_the_one_directory_that_loses_no_file(there, directory):
    after = applied({CONFIG: LISTED} | dict.fromkeys(there, "a certificate"), MIRRORS, "restart")
    assert after[CONFIG] == READY.replace(paths.CONTAINERD_HOSTS, directory)
    assert f"{directory}/docker.io/hosts.toml" in after
    assert applied(after, {"containerd_registries_mirrors": []}, "files")[CONFIG] == after[CONFIG]


def test_mirrors_that_were_written_under_a_list_are_brought_into_use():
    written = applied({CONFIG: READY}, MIRRORS, "files")
    assert applied(written | {CONFIG: LISTED}, MIRRORS, "restart") == written


def test_a_list_as_config_path_stays_where_no_mirror_is_wanted():
    assert reasons(planned({CONFIG: LISTED}, {"containerd_version": "1.7.24"})) == []


def test_a_list_as_config_path_is_not_reduced_while_that_would_lose_a_registrys_files():
    files = {CONFIG: LISTED, HOSTS: "\n", f"{DOCKERS}/r:5000/ca.crt": "a certificate"}
    assert f"would not read {DOCKERS}/r:5000. Copy or link" in refusal(planned(files, MIRRORS))


@pytest.mark.parametrize("name", ["containerd", "runc"])
@pytest.mark.parametrize(("wanted", "level"), [("1.7.24", "none"), ("v1.7.28", "restart"), ("2.0.5", "drain")])
def test_a_patch_release_restarts_and_a_minor_one_drains(name, wanted, level):
    decided = planned({CONFIG: READY}, {f"{name}_version": wanted})
    assert (str(decided.level), decided.restarts) == (level, {"containerd"} if level != "none" else set())


def test_a_package_stays_one_except_where_kubespray_or_the_inventory_has_an_archive():
    def release(variables, **changes):
        decided = planned({CONFIG: READY}, {"containerd_version": "1.7.28", **variables}, package=package, **changes)
        (found,) = task_of(decided, RestartKubelet).containerd.releases
        return found.package, found.directory, [each.checksum[-12:] for each in decided.downloads]

    package, pins = Package("deb", "containerd.io"), {"containerd_archive_checksums": {"amd64": {"1.7.28": "a" * 64}}}
    assert release({}) == (package, "/usr/bin", [])
    assert release(pins) == (None, "/usr/local/bin", ["a" * 12])
    assert release({}, kubelet=kubelet(kubespray=True)) == (None, "/usr/local/bin", ["gz.sha256sum"])


def test_a_release_that_cannot_work_is_refused_and_an_unmanaged_runtime_is_left_alone():
    assert "cannot read" in refusal(planned({CONFIG: "version = 3\n"}, {"containerd_version": "1.7.28"}, "2.0.5"))
    used = ["io.containerd.deprecation/runtime-runc-v1"]
    assert "lacks what is in use" in refusal(
        planned({CONFIG: READY}, {"containerd_version": "2.0.5"}, deprecations=used)
    )
    alone = planned({CONFIG: READY}, {"containerd_version": "2.0.5", "deploy_container_engine": False})
    assert (reasons(alone), alone.not_compared) == ([], ("containerd_version",))


def test_a_mirror_with_a_header_is_shown_once():
    entry = {"prefix": "docker.io", "mirrors": [{"host": "http://m:8080", "header": {"X-Team": ["a"]}}]}
    (reason,) = reasons(planned({CONFIG: READY}, {"containerd_registries_mirrors": [entry]}))
    assert reason.endswith("wanted http://m:8080")


def test_the_plan_names_a_configuration_that_is_not_in_the_usual_place():
    decided = planned({"/etc/own.toml": READY}, {"pod_infra_version": "3.10"})
    assert "containerd's settings are changed in /etc/own.toml" in decided.notes
    assert [each.path for each in task_of(decided, RestartKubelet).containerd.writes if "toml" in each.path] == [
        "/etc/own.toml"
    ]


@pytest.mark.parametrize(
    ("login", "why"),
    [
        ({"username": "me", "password": None}, "password is missing or empty"),
        ({"username": "me", "password": ""}, "password is missing or empty"),
        ({"username": None, "password": "swordfish"}, "username is missing or empty"),
        ({"auth": None}, "missing or empty"),
        ({"registry": None, "auth": "swordfish"}, "registry is missing or empty"),
        ({"username": "me", "password": False}, "put each password in quotes"),
        ({"username": "me", "password": 1.10}, "put each password in quotes"),
        ({"username": "me", "password": ["swordfish"]}, "put each password in quotes"),
    ],
)
def test_a_login_with_a_part_that_is_empty_or_no_text_is_refused(login, why):
    with pytest.raises(InputError, match=why) as error:
        want(containerd_registry_auth=[{"registry": "r", **login}])
    assert "swordfish" not in str(error.value)


def test_an_empty_username_and_password_beside_auth_are_left_out():
    login = {"containerd_registry_auth": [{"registry": "r", "username": None, "password": None, "auth": "bWU6eA=="}]}
    config = tomllib.loads(applied({CONFIG: READY}, login, "restart")[CONFIG])
    assert config["plugins"][CRI]["registry"]["configs"]["r"]["auth"] == {"auth": "bWU6eA=="}


@pytest.mark.parametrize(
    ("endpoint", "url"),
    [
        ("localhost:5000", "http://localhost:5000"),
        ("127.0.0.1:5000", "http://127.0.0.1:5000"),
        ("[::1]:5000", "http://[::1]:5000"),
        ("https://localhost:5000", "https://localhost:5000"),
        ("localhost.example.com:5000", "https://localhost.example.com:5000"),
    ],
)
def test_a_mirror_that_moves_to_a_file_keeps_the_scheme_that_containerd_gave_it(endpoint, url):
    old = f'version = 2\n[plugins."{CRI}".registry.mirrors."quay.io"]\nendpoint = ["{endpoint}"]\n'
    moved = applied({CONFIG: old}, MIRRORS, "restart")[HOSTS.replace("docker", "quay")]
    assert list(tomllib.loads(moved)["host"]) == [url]


@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_runc_inside_containerds_package_comes_from_its_release_page(kind):
    def release(package):
        decided = planned({CONFIG: READY}, {"runc_version": "1.4.3"}, "1.4.0", package)
        (found,) = task_of(decided, RestartKubelet).containerd.releases
        return found.package, found.directory, [each.url.rpartition("/download/")[2] for each in decided.downloads]

    assert release(Package(kind, "containerd.io")) == (None, "/usr/local/bin", ["v1.4.3/runc.amd64"])
    assert release(Package(kind, "runc")) == (Package(kind, "runc"), "/usr/bin", [])


TO_2 = {"containerd_version": "2.0.5"}


@pytest.mark.parametrize(
    "name",
    [
        *("cri-default-runtime", "cri-untrusted-workload-runtime", "cri-runtime-root", "cri-runtime-engine"),
        *("cri-criu-path", "one-of-a-later-release"),
    ],
)
def test_containerd_2_is_refused_for_each_deprecation_that_is_not_known_to_be_harmless(name):
    used = [f"io.containerd.deprecation/{each}" for each in ("cri-registry-mirrors", name)]
    assert f"in use here: {used[1]}. " in refusal(planned({CONFIG: READY}, TO_2, deprecations=used))
    assert str(planned({CONFIG: READY}, TO_2, deprecations=used[:1]).level) == "drain"


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ("default_runtime", "runtime_type", "io.containerd.runsc.v1"),
        ("untrusted_workload_runtime", "runtime_type", "io.containerd.kata.v2"),
        ("runtimes.nvidia", "runtime_engine", "/usr/bin/nvidia-container-runtime"),
        ("runtimes.runc", "runtime_type", "io.containerd.runc.v1"),
    ],
)
def test_a_removed_setting_is_refused_also_where_containerd_reports_nothing(table, key, value):
    config = f'{READY}[plugins."{CRI}".containerd.{table}]\n{key} = "{value}"\n'
    assert f"containerd.{table}.{key} in {CONFIG}" in refusal(planned({CONFIG: config}, TO_2))
    assert str(planned({CONFIG: config.replace(value, "")}, TO_2).level) == "drain"


@pytest.mark.parametrize(
    ("version", "snapshotter", "log_size", "metrics"),
    [
        (2, (CRI, "containerd"), (CRI,), ("metrics",)),
        (3, ("io.containerd.cri.v1.images",), ("io.containerd.cri.v1.runtime",), ("metrics",)),
        (
            4,
            ("io.containerd.cri.v1.images",),
            ("io.containerd.cri.v1.runtime",),
            ("plugins", "io.containerd.server.v1.metrics"),
        ),
    ],
)
def test_a_setting_goes_where_that_version_reads_it_and_a_default_restarts_nothing(
    version, snapshotter, log_size, metrics
):
    before = {CONFIG: f"version = {version}\n"}
    usual = {"containerd_snapshotter": "overlayfs", "containerd_image_pull_progress_timeout": "300s"}
    assert reasons(planned(before, usual | {"containerd_additional_runtimes": []})) == []
    variables = {"containerd_max_container_log_line_size": "-1", "containerd_metrics_address": "127.0.0.1:1338"}
    after = applied(applied(before, variables, "restart"), variables | {"containerd_snapshotter": "native"}, "drain")
    assert containerd_config.load(after[CONFIG], "") == {
        ("version",): version,
        ("plugins", *snapshotter, "snapshotter"): "native",
        ("plugins", *log_size, "max_container_log_line_size"): -1,
        (*metrics, "address"): "127.0.0.1:1338",
    }
    assert containerd_config.load(applied(after, {}, "drain")[CONFIG], "") == {("version",): version}


def test_an_additional_runtime_keeps_runc_and_is_the_default_only_if_pods_could_run_with_it():
    crun = {"name": "crun", "type": "io.containerd.runc.v2", "options": {"BinaryName": "crun", "SystemdCgroup": "true"}}
    variables = {"containerd_additional_runtimes": [crun]}
    runtimes = tomllib.loads(applied({CONFIG: READY}, variables, "restart")[CONFIG])["plugins"][CRI]["containerd"][
        "runtimes"
    ]
    assert (sorted(runtimes), runtimes["crun"]["options"]["SystemdCgroup"]) == (["crun", "runc"], True)
    assert "has no runtime kata" in refusal(planned({CONFIG: READY}, {"containerd_default_runtime": "kata"}))
    as_default = variables | {"containerd_default_runtime": "crun"}
    assert "another cgroup driver" in refusal(planned({CONFIG: READY}, as_default))
    (question,) = plain_questions(planned({CONFIG: SYSTEMD_CGROUP}, as_default)).values()
    assert question.task.names == ["/usr/local/bin/crun"]
