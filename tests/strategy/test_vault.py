"""What came from a vault stays out of messages. Each release of ansible-core keeps such values in its own way."""

import base64
import json
import textwrap
from importlib.util import find_spec

from ansible.parsing.vault import VaultLib, VaultSecret

from tools.lab.shell import CHECKOUT

MARK = "Marked7"
VAULT = VaultLib([("default", VaultSecret(b"open sesame"))])


def encrypted(text):
    return VAULT.encrypt(text).decode()


def inline(text):
    return f"!vault |\n{textwrap.indent(encrypted(text), '      ')}"


def test_a_vaulted_value_is_hidden_however_it_reaches_a_variable_and_an_ordinary_one_is_not(project):
    project.inventory(kube_control_plane={"hosts": {"cp1": {}}}, others={"hosts": {"other": {}}})
    key_file = project.write("key", encrypted(f"{MARK}-looked-up\n"))
    # None of these is a valid value, so the run's error quotes each.
    plain = f"""
        kubelet_max_pods: {inline(f"{MARK}-inline").replace(chr(10), chr(10) + "    ")}
        in_line: {inline(f"{MARK}-through").replace(chr(10), chr(10) + "    ")}
        alias: "{{{{ in_line }}}}"
        ip: "before {{{{ alias }}}} after"
        ip6: "{{{{ in_file.nested[0] }}}}"
        access_ip: "{{{{ to_encode | b64encode }}}}"
        slotwise_ready_timeout: "{{{{ hostvars.other.of_other }}}}"
        drain_nodes: "{{{{ lookup('file', '{key_file}') }}}}"
        reset_nodes: "{{{{ from_json }}}}"
        kubeadm_join_timeout: plainly-wrong
    """
    files = {
        "group_vars/all/plain.yml": textwrap.dedent(plain),
        "group_vars/all/vault.yml": encrypted(
            f"bin_dir: {MARK}-file\nin_file: {{nested: [{MARK}-nested]}}\nto_encode: {MARK}-encoded\n"
            "slotwise_reboot: 1.34.3\nunused: plainly-wrong\n"
        ),
        "group_vars/all/vault.json": encrypted(json.dumps({"from_json": f"{MARK}-json"})),
        "host_vars/other.yml": encrypted(f"of_other: {MARK}-other\n"),
    }
    for name, content in files.items():
        (project.directory / name).parent.mkdir(parents=True, exist_ok=True)
        project.write(name, content)
    extra = project.write("extra.yml", encrypted(f"download_localhost: {MARK}-extra\n"))
    password = project.write("password", "open sesame")

    book = [{"import_playbook": str(CHECKOUT / "playbooks/plan.yml")}]
    run = project.run(book, "-vvv", "--vault-password-file", password, "-e", f"@{extra}", status=2)

    assert MARK not in run.output
    assert base64.b64encode(f"{MARK}-encoded".encode()).decode() not in run.output
    for name in ("ip6", "access_ip", "slotwise_ready_timeout", "drain_nodes", "reset_nodes", "bin_dir"):
        assert f'{name} is "(hidden)"' in run.output.replace("\\", "")
    said = run.output.replace("\\", "")
    assert 'ip is "before (hidden) after"' in said
    # We leave these two alone. From 2.22 on, ansible-core itself masks every text that is in a vault.
    ansible_masks = find_spec("ansible.module_utils.secrets") is not None
    for name, value in {"slotwise_reboot": "1.34.3", "kubeadm_join_timeout": "plainly-wrong"}.items():
        assert f'{name} is "{"$REDACTED$" if ansible_masks else value}"' in said
