import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import InputError
from tests.unit.plan.builders import want

MOST, SERIALIZE = ("maxParallelImagePulls",), ("serializeImagePulls",)


@pytest.mark.parametrize(
    "variables",
    [
        {"kubelet_max_parallel_image_pulls": "5"},
        {"kubelet_config_extra_args": {"maxParallelImagePulls": 5}},
        {"kubelet_max_parallel_image_pulls": 5, "kubelet_config_extra_args": {"serializeImagePulls": "no"}},
    ],
)
def test_parallel_pulls_turn_off_serialized_pulls(variables):
    assert want(**variables).settings == {MOST: 5, SERIALIZE: False}


def test_one_pull_at_a_time_leaves_serialized_pulls_alone():
    assert want(kubelet_max_parallel_image_pulls=1).settings == {MOST: 1}
    extra = {"maxParallelImagePulls": 1, "serializeImagePulls": True}
    assert want(kubelet_max_parallel_image_pulls=5, kubelet_config_extra_args=extra).settings == {
        MOST: 1,
        SERIALIZE: True,
    }


def test_parallel_and_serialized_pulls_together_are_refused():
    with pytest.raises(InputError, match=r"^kubelet_config_extra_args: serializeImagePulls is true, .*Pulls 5; remove"):
        want(kubelet_max_parallel_image_pulls=5, kubelet_config_extra_args={"serializeImagePulls": "yes"})
