"""Variables as they reach the strategy through Ansible. The parsing of each is in the unit tests."""

import subprocess
import sys
from pathlib import Path

from tools.local.harness import hosts, play


def test_ini_with_crlf_extra_vars_templates_and_vault_give_the_clean_values(project):
    project.inventory_file = project.write(
        "hosts.ini",
        "[web]\r\nw[1:4]\r\n[db]\r\nd[1:4]\r\n[web:vars]\r\nrolling_slots_group_limit=50 %\r\n"
        "[db:vars]\r\nrolling_slots_group_limit={{ groups.db | length - 1 }}\r\n",
    )
    secret = ["--vault-password-file", project.write("password", "secret")]
    encrypt = [Path(sys.executable).with_name("ansible-vault"), "encrypt_string", "-n", "rolling_slots_window", "75%"]
    vaulted = subprocess.run([*encrypt, *secret], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    project.write("group_vars/all.yml", "\ufeff" + vaulted.stdout)
    book = play(canary="{{ ansible_play_hosts_all | length - 1 }}", window_of="{{ 'web:db' }}")
    run = project.run(
        book, *secret, "--limit", "w1,d1", "-e", "rolling_slots_limits='{all: 5}' rolling_slots_wait_timeout=10m"
    )
    assert "2 hosts, window 6, group limits: all 5, db 3, web 2" in run.output
    assert "the canary must succeed first" in run.output


def test_everything_wrong_is_reported_at_once_before_any_host_starts(project):
    project.inventory(
        {"lone": {"rolling_slots_group_limit": 1, "rolling_slots_drains": "perhaps"}},
        web={"hosts": hosts(2), "vars": {"rolling_slots_group_limit": "150%", "rolling_slots_canary": 1}},
    )
    book = play(windw=2, limits={"wbe": 1}, wait_timeout="{{ nowhere }}", context="prod", window_of="nobody")
    output = project.run(book, status=1).output
    assert project.trace() == []
    for problem in (
        "rolling_slots_windw is not a variable of rolling_slots; did you mean rolling_slots_window?",
        "rolling_slots_limits names the group wbe, which is not in the inventory; did you mean web?",
        "rolling_slots_wait_timeout cannot be templated",
        "rolling_slots_context is set, and rolling_slots_kubeconfig is not",
        "rolling_slots_window_of is nobody, which matches no host",
        'rolling_slots_group_limit of group web is "150%"',
        "rolling_slots_group_limit is set outside a group's own vars",
        "rolling_slots_canary differs between lone and h1",
        'rolling_slots_drains is "perhaps"',
    ):
        assert problem in output


def test_host_past_the_size_limits_is_refused(project):
    project.inventory(**{f"g{number}": {"hosts": hosts(1)} for number in range(400)})
    assert "h1 is too large to record: a host may be in 400 groups" in project.run(play(), status=1).output


def test_missing_library_is_named_with_the_way_to_install_it(project):
    project.inventory(hosts(1))
    shadow = project.write("shadow/urllib3.py", "raise ImportError('not installed')").parent
    run = project.run(play(kubeconfig="any"), env={"PYTHONPATH": str(shadow)}, status=2)
    assert "pip install urllib3" in run.output
