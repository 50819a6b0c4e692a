"""The way through several minor releases rests on Ansible's list of plays, so each ansible-core is tried."""

from tools.local.harness import hosts, mark, play

LOOKUP = """
from pathlib import Path
from ansible.plugins.lookup import LookupBase
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.playbooks import run_again_after_this_play

class LookupModule(LookupBase):
    def run(self, terms, variables=None, **kwargs):
        if terms[0]:
            run_again_after_this_play(Path(__file__).parents[1] / "steps.yml")
        return ["all"]
"""


def three_steps(project):
    project.write("lookup_plugins/again.py", LOOKUP)
    count = {"set_fact": {"steps": "{{ steps | default(0) | int + 1 }}"}}
    last = {"name": "last", "hosts": "{{ lookup('again', hostvars.h1.steps | int < 3) }}", "gather_facts": False}
    project.write("steps.yml", [play([count, mark("{{ word }}{{ steps }}")], window=1), last])
    return [{"import_playbook": "steps.yml", "vars": {"word": "step"}}, play([mark("after")], window=1)]


def test_a_playbook_repeats_with_its_importers_variables_before_the_plays_that_follow(project):
    project.inventory(hosts(1))
    project.run(three_steps(project))
    starts = [text for text in project.trace() if text.startswith("start")]
    assert starts == ["start h1 step1", "start h1 step2", "start h1 step3", "start h1 after"]
