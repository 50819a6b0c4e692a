"""What a plan is made from and consists of. It knows no subject, and exports the types that a subject needs."""

from ...module_utils._node.protocol import from_earlier_step, UNCHANGED, Probe, Recovery, Result
from .findings import Check, Finding
from .model import Cluster, Goal, Host, PlanInput, Refusal, Role, TransientRefusal
from .shared import Trait
from .proposal import CONTAINERD, KUBELET, LISTED, UNSET
from .proposal import Cause, Change, Download, Level, Proposal
from .proposal import Api, ApiTask, ControllerTask, Phase, Step
from .draft import Draft
from .subject import Restarter, Subject, proposes
from .plan import HostPlan, Plan, Round, ShowDiff, beyond, preview
