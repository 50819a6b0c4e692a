"""What the scan of a task file binds, and what it says cannot be bound."""

import pytest
from ansible.parsing.vault import VaultLib

from ansible_collections.slotwise.kube.plugins.plugin_utils._run.task_files.scan import TaskFileScan
from tests.unit.run.task_file_context import VAULT_SECRET, context

ROLE = {
    "roles/r/tasks/main.yml": "- template: {src: t.j2, dest: /x}",
    "roles/r/templates/t.j2": "{{ one }}",
    "roles/r/meta/main.yml": "dependencies: [{role: s, when: two}]",
    "roles/s/handlers/main.yml": "- command: echo {{ three }}",
    "roles/s/library/own.py": "",
}


def scan(directory, hook, files=None, variables=None, **how):
    for name, content in {"hook.yml": hook, **(files or {})}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    found = TaskFileScan(context(directory, variables or {}, **how))
    found.task_file(str(directory / "hook.yml"))
    return found.result()


@pytest.mark.parametrize(
    ("hook", "file"),
    [
        ("- include_tasks: a.yml", "a.yml"),
        ("- ansible.builtin.import_tasks: {file: sub/a.yml}", "sub/a.yml"),
        ("- block: [ping: ]\n  always: [include_tasks: a.yml]", "tasks/a.yml"),
        ("- include_tasks: '{{ inventory_dir }}/a.yml'", "a.yml"),
        ("- include_vars: a.yml", "vars/a.yml"),
        ("- include_vars: {dir: settings}", "settings/a.yml"),
        ("- template: src=a.j2 dest=/x", "templates/a.j2"),
        ("- copy: {src: tree/, dest: /x}", "files/tree/deep/a"),
        ("- copy: dest=/x\n  args: {src: a}", "a"),
        ("- action: copy src=a dest=/x", "a"),
        ("- local_action: {module: unarchive, src: a.tar}", "a.tar"),
        ("- script: a.sh --now {{ word }}", "a.sh"),
        ("- script: {cmd: '{{ inventory_dir }}/a.sh now'}", "a.sh"),
        ("- shell: sh {{ inventory_dir }}/a.sh; true", "a.sh"),
        ("- kubernetes.core.k8s: {template: [{path: a.j2}]}", "a.j2"),
        ("- command: echo {{ lookup('file', 'a') }}", "files/a"),
        ("- command: echo {{ q('ansible.builtin.template', inventory_dir ~ '/a') }}", "a"),
        ("- command: echo {{ lookup('ini', 'key', file='a.ini') }}", "a.ini"),
        ("- {command: 'echo {{ item }}', with_file: [a]}", "a"),
        ("- command: echo {{ from_a_file }}", "a"),
        ("- include_role: {name: r}", "roles/r/files/a"),
    ],
)
def test_a_file_that_a_task_uses_is_bound_wherever_the_checkout_is(tmp_path, hook, file):
    def scanned(directory, content):
        return scan(tmp_path / directory, hook, {file: content}, {"from_a_file": "{{ lookup('file', 'a') }}"})

    first = scanned("first", "[]")
    assert first.unbindable == ()
    assert first == scanned("second", "[]")
    assert first.files != scanned("third", "[] # edited").files


@pytest.mark.parametrize(
    "hook",
    [
        "- command: echo {{ word | upper }}",
        "- {ping: , when: [true, word == 1]}",
        "- {ping: , until: word}",
        "- assert: {that: word}",
        "- debug: var=word",
        "- include_tasks: {file: hook.yml, apply: {when: word}}",
        "- command: echo {{ indirect }}",
        "- command: echo {{ vars['word'] }}",
        "- command: echo {{ lookup('vars', 'word') }}",
        "- command: echo {{ hostvars[inventory_hostname].word }}",
        "- template: {src: outer.j2}",
        "- include_vars: values.yml",
    ],
)
def test_a_variable_that_a_task_names_is_bound_and_no_other(tmp_path, hook):
    files = {"outer.j2": "{% include 'inner.j2' %}", "inner.j2": "{{ word }}", "values.yml": "a: '{{ word }}'"}
    found = scan(tmp_path, hook, files, {"word": 1, "indirect": [{"a": "{{ word }}"}], "unused": 2})
    assert found.unbindable == ()
    assert found.variables.keys() - {"indirect"} == {"word"}


def test_a_role_is_bound_whole_and_followed_through_its_dependencies(tmp_path):
    found = scan(tmp_path, "- import_role: {name: r}", ROLE, dict.fromkeys(("one", "two", "three"), 1))
    assert found.files.keys() == {"hook.yml", *ROLE}
    assert found.variables.keys() == {"one", "two", "three"}


@pytest.mark.parametrize(
    "expression",
    ["hostvars.mon1.ip", "hostvars[groups.mons | first]['ip']", "groups['mons'] | map('extract', hostvars, 'ip')"],
)
def test_another_hosts_variable_is_bound_with_those_that_it_names(tmp_path, expression):
    hostvars = {"mon1": {"ip": "{{ address }}", "address": "192.0.2.1"}}
    found = scan(
        tmp_path, f"- command: echo {{{{ {expression} }}}}", {}, {"groups": {"mons": ["mon1"]}}, hostvars=hostvars
    )
    assert found.variables.keys() - {"groups.mons"} == {"ip of mon1", "address of mon1"}


def test_the_environment_is_bound_and_facts_and_the_runs_own_variables_are_not(tmp_path):
    hook = "- command: echo {{ ansible_uptime }} {{ ansible_play_batch }} {{ inventory_dir }} {{ lookup('env', 'A') }}"
    variables = {"ansible_facts": {"uptime": 5}, "ansible_uptime": 5, "ansible_play_batch": ["w1"]}
    assert scan(tmp_path, hook, {}, variables).variables.keys() == {"$A"}


def test_a_file_that_comes_to_hide_another_is_a_difference(tmp_path):
    hook = "- copy: {src: a}"
    assert scan(tmp_path, hook, {"a": ""}).files != scan(tmp_path, hook, {"files/a": ""}).files


def test_vaulted_files_are_followed(tmp_path):
    vault = VaultLib([("default", VAULT_SECRET)])
    files = {"a.yml": vault.encrypt("a: '{{ one }}'").decode(), "a.j2": vault.encrypt("{{ two }}").decode()}
    found = scan(tmp_path, "- include_vars: a.yml\n- template: {src: a.j2}", files, {"one": 1, "two": 2})
    assert found.variables.keys() == {"one", "two"}


@pytest.mark.parametrize(
    "hook",
    [
        "- copy: {src: '{{ path }}', remote_src: true}",
        "- copy: {content: '{{ text }}', dest: /x}",
        "- command: !unsafe docker ps --format '{{.Names}}'",
        "- {command: 'echo {{ item }}', with_items: '{{ things }}'}",
        "- shell: echo done >>{{ inventory_dir }}/log",
        "- include_tasks: hook.yml",
        "",
    ],
)
def test_a_task_that_reads_nothing_more_from_the_controller_needs_nothing_more(tmp_path, hook):
    found = scan(tmp_path, hook, {"log": "done"})
    assert found.unbindable == ()
    assert found.files.keys() == {"hook.yml"}


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        ("- include_tasks: '{{ which }}.yml'", "includes tasks by a computed name"),
        ("- include_tasks: '{{ inventory_dir }}/{{ which }}'", "includes tasks by a computed name"),
        ("- include_role: {name: '{{ which }}'}", "includes a role by a computed name"),
        ("- include_role: {name: r, tasks_from: '{{ which }}'}", "a part of a role by a computed name"),
        ("- {copy: 'src={{ item }} dest=/x', loop: [a]}", "uses a file by a computed name"),
        ("- copy: '{{ options }}'", "uses a file by a computed name"),
        ("- action: '{{ module }} a=b'", "by a computed name"),
        ("- script: '{{ which }} now'", "uses a file by a computed name"),
        ("- include_tasks: absent.yml", "names absent.yml, which is not on this controller"),
        ("- command: echo {{ lookup('file', which) }}", "uses a file by a computed name"),
        ("- command: echo {{ lookup('pipe', 'date') }}", "uses the lookup pipe"),
        ("- command: echo {{ lookup('vars', which) }}", "uses the lookup vars"),
        ("- {ping: , with_fileglob: '*'}", "uses the lookup fileglob"),
        ("- command: echo {{ hostvars[item].ip }}", "reads hostvars by a computed host or name"),
        ("- command: echo {{ vars[which] }}", "reads vars by a computed name"),
        ("- template: {src: delimiters.j2}", "changes Jinja's delimiters"),
        ("- secret: [swordfish", "hook.yml cannot be read, decrypted or parsed"),
    ],
)
def test_what_only_a_run_can_tell_cannot_be_bound(tmp_path, hook, reason):
    files = ROLE | {"delimiters.j2": "#jinja2:variable_start_string:'[['\n[[ word ]]"}
    (said,) = scan(tmp_path, hook, files).unbindable
    assert reason in said and "swordfish" not in said
