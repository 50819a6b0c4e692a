"""Once all API servers write in the same way, what etcd has is stored again that way, and etcd is asked for proof."""

from ....module_utils._node.subjects.control_plane.stored_objects import IN_THE_CLEAR, RewriteStoredObjects
from ..._plan import Cluster, Draft, Host, Level, Phase, Role, Subject, proposes
from . import reconfiguration


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    components = reconfiguration.planned(host, cluster, Draft())
    steps = [step for component in components for step in component.encryption.steps]
    for position, step in enumerate(steps):
        of_step = Draft()
        for resource, label in step.rewrites.items():
            how = "in the clear" if label == IN_THE_CLEAR else f"encrypted with {label.partition(':')[0]}"
            of_step.change("encryption", Level.API, f"all {resource} are stored again, {how}; etcd is then checked")
        if position:
            draft.later(of_step)
        elif step.rewrites:
            draft.add(**vars(of_step.proposal))
            draft.step(Phase.ADD_ONS, RewriteStoredObjects(step.rewrites))


SUBJECT = Subject(propose, roles=(Role.CLUSTER,))
