"""The base of the actions that speak to the API."""

from contextlib import suppress
from typing import Any

from .._common import Problems, TemplateError, strings, text
from .._kube.client import Access, Client, Forbidden
from .._kube.identity import PORTS, TARGETS, Identity, Inventory, read_nodes
from .._run.store import RunStore
from .._slots.deadlines import SlotDeadlines
from .action import Action
from .internals import run_dir
from .variables import plain, templating, with_defaults

ACCESS_ARGUMENTS: dict[str, Any] = {"kubeconfig": {"type": "str"}, "context": {"type": "str"}}
NAMESPACE_ARGUMENTS = {**ACCESS_ARGUMENTS, "namespace": {"type": "str"}}
NODE_ARGUMENTS = {**ACCESS_ARGUMENTS, "node": {"type": "str"}}


class ClusterAction(Action):
    def access(self, args: dict[str, Any], problems: Problems) -> Access:
        """A kubeconfig given to the task may be of another cluster, so it inherits neither context nor servers."""
        if args["kubeconfig"]:
            return Access(args["kubeconfig"], args["context"])
        kubeconfig = self.setting("rolling_slots_kubeconfig", problems)
        if not kubeconfig:
            problems.add("rolling_slots_kubeconfig is not set: give the path of a kubeconfig on the controller.")
        name = "rolling_slots_api_servers"
        servers: tuple[str, ...] = problems.parse(name, self.variable(name), strings, ())
        return Access(kubeconfig, args["context"] or self.setting("rolling_slots_context", problems) or None, servers)

    def for_operator(self, args: dict[str, Any], found: Access | None, problems: Problems) -> tuple[Client, str]:
        """Returns a client and the Leases' namespace. `found` is the access of the role `connect`, if that ran."""
        access = found if found and not args["kubeconfig"] else self.access(args, problems)
        namespace = args["namespace"] or self.setting("rolling_slots_namespace", problems) or "kube-system"
        problems.check()
        # Someone is waiting at a terminal.
        return Client(RunStore(run_dir()).for_run(access)).patient(20), namespace

    def slot_guarded_client(self, access: Access) -> Client:
        """A client that writes only while this host's slot, if it has one, is certainly ours."""
        if not access.run_dir:
            access = RunStore(run_dir()).for_run(access)
        return Client(access, before_write=lambda: SlotDeadlines.check(self.host))

    def identity(self, args: dict[str, Any], problems: Problems) -> Identity:
        if named := (args["node"] or "").strip():
            return Identity(self.host, stated=named.lower())

        def lookup(name: str) -> object:
            # Ansible fills these in for the host that the task is delegated to.
            borrowed = self.delegate and name in (*TARGETS, *PORTS)
            return self.variable_of(self.host, name) if borrowed else self.variable(name)

        return Identity.read(self.host, lookup, problems)

    def node(self, client: Client, identity: Identity) -> str:
        if identity.stated:
            return identity.stated
        try:
            nodes = read_nodes(client)
        except Forbidden:
            # The ClusterRole slotwise:maintenance, bound on its own, may get Nodes but not list them.
            return identity.default
        return self.inventory().node_of(identity, nodes)

    def inventory(self) -> Inventory:
        return Inventory(plain(self.task_vars["groups"]["all"]), self.identity_of)

    def identity_of(self, host: str) -> Identity:
        return Identity.read(host, lambda name: self.variable_of(host, name), Problems())

    def setting(self, name: str, problems: Problems) -> str:
        return problems.parse(name, self.variable(name), text, "")

    def variable_of(self, host: str, name: str) -> object:
        hostvars = self.task_vars["hostvars"]
        with suppress(TemplateError), templating(name):
            value = hostvars[host].get(name)
            if not isinstance(value, str) or "{{" not in value:
                return plain(value)
        # It may be built on a default of Kubespray's. Up to 2.18, `hostvars` then gives the template itself.
        raw = hostvars.raw_get(host)
        with templating(name):
            templar = self._templar.copy_with_new_env(available_variables=with_defaults(raw[name], raw))
            return plain(templar.template(raw[name]))
