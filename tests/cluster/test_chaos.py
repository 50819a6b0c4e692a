import random

import pytest

from tools.chaos import faults, works
from tools.chaos.rounds import Case, Round

SAMPLE = [
    Case(works.restart, "Run verify", (faults.kill,)),
    Case(works.restart, "Check again", (faults.start_a_controller_whose_clock_is_an_hour_ahead,)),
]


@pytest.fixture(scope="module")
def workload(shared_lab):
    running = shared_lab.workload("struck", replicas=2)
    yield running
    running.delete()
    shared_lab.reset_inventory()
    shared_lab.playbook("upgrade")


@pytest.mark.parametrize(
    "case", [SAMPLE[0], pytest.param(SAMPLE[1], marks=pytest.mark.long)], ids=lambda case: case.faults[0].__name__
)
def test_a_sample_of_the_campaign_breaks_no_promise(lab, workload, case):
    # However fast the run is, it is still there when the fault comes.
    lab.inventory.group_vars("all", slotwise_gates=[{"name": "linger", "command": "sleep 3"}])
    round_ = Round(lab, workload, SAMPLE.index(case), case, random.Random(1))
    assert (round_.play(), round_.struck) == ([], True)
