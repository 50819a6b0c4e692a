"""The plan for a host of the group etcd that is no member yet, or that has lost its member's data."""

import os
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.operations.etcd_members import JoinEtcd, ShareEtcdKey
from ....module_utils._node.operations.foreign_files import KeepCopies
from ....module_utils._node.subjects.etcd import etcd_client as certificates
from ....module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from ....module_utils._node.subjects.etcd.etcd_service import EtcdService
from ....module_utils._node.system import envfile
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_gateway import Gateway
from ....module_utils._node.system.files import Write
from ....module_utils._node.system.programs import Release
from ..._common import bracketed, x509
from ..._plan import Cluster, Draft, Goal, Host, Level, Phase, Refusal, Role, Trait, downloads, proposes
from ..._plan.components import etcd_hosts
from ..._subjects.etcd import etcd_client, etcd_version
from .. import foreign_files, member_checks
from . import addresses
from .join_tasks import FailUnreachable

_PAIRS = (
    ("ETCD_CERT_FILE", "ETCD_KEY_FILE"),
    ("ETCD_PEER_CERT_FILE", "ETCD_PEER_KEY_FILE"),
    ("ETCDCTL_CERT", "ETCDCTL_KEY"),
)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if Role.ETCD not in host.roles or not cluster.external_etcd or cluster.goal is Goal.UPDATE_ENDPOINTS:
        return
    everyone = etcd_hosts.members(host, cluster)
    member = etcd_hosts.member(host, cluster)
    own = etcd_hosts.service(host)
    if host.facts is None:
        draft.note("it does not answer")
        if everyone and not member and cluster.goal is Goal.SCALE and (host.wanted.ip or host.wanted.access_ip):
            draft.step(Phase.PREPARE, FailUnreachable(host.name, host.failure), in_check_mode=True)
        return
    has_member = (own.has_data or own.running) if own else etcd_hosts.listens(host)
    if not everyone or (member and member.name and not member.learner and has_member):
        return
    model = _model(host, cluster)
    runs_etcd = own.member_id if own else has_member
    if model is None:
        draft.note("it is not made a member of etcd: no member answered to make it like")
    elif runs_etcd and not member:
        draft.note("it is not made a member of etcd: it runs an etcd that is not known as this cluster's")
    elif cluster.goal is Goal.UPGRADE:
        draft.note("it is not a member of etcd yet; scale adds it")
    else:
        _join(host, *model, member, cluster, draft)


def _model(host: Host, cluster: Cluster) -> tuple[Host, EtcdService] | None:
    others = [each for each in cluster.observed if each.name != host.name and etcd_hosts.member(each, cluster)]
    found = [(each, own) for each in others if (own := etcd_hosts.service(each)) and own.member_id]
    return max(found, key=lambda one: one[0].fact(EtcdCertificates).authorities["hosts"].has_key, default=None)


def _join(host: Host, model: Host, theirs: EtcdService, member: Member | None, cluster: Cluster, draft: Draft) -> None:
    everyone = etcd_hosts.members(host, cluster)
    ca = model.fact(EtcdCertificates).authorities["hosts"]
    if theirs.obstacle or not theirs.environment_file:
        obstacle = theirs.obstacle or "its options are not all in one file"
        raise Refusal(f"No etcd member can be made like {model.name}: {obstacle}. Use the tool that built etcd.")
    if not (ca.has_key and x509.same_authority(ca.certificate, theirs.ca)):
        raise Refusal(f"No etcd member that answered has the key of its CA as {ca.key_path}. Set etcd_cert_dir.")
    member_checks.clear_the_way(member, model, cluster, Phase.JOIN, draft)
    name = _name(host, theirs, member, everyone)
    version = str(theirs.program.version)
    environment = _environment(host, model, theirs, name)
    values = envfile.parse(environment)
    others = [each for each in everyone if each is not member and not each.learner]
    replaced = member and member.name and not member.learner
    why = "its etcd member has no data, and is removed first" if replaced else "it is not a member of etcd"
    how = f"it joins as the learner {name} at {version}, made like {model.name}, and gets a vote once it has caught up"
    draft.change("etcd_member", Level.JOIN, f"{why}; {how}", outcome="an etcd member")
    draft.note(f"it gets the key of etcd's CA from {model.name}, as every member has")
    member_checks.announce(host, cluster, len(others) + 1, draft)
    draft.leaves(Phase.STAGE, "etcd's download and certificates")
    own = etcd_hosts.service(host)
    release = None
    if not (own and own.program.path == theirs.program.path and own.program.version_on_disk == version):
        release = Release("etcd", version, os.path.dirname(theirs.program.path))
        downloads.stage(host, release, draft)
    _issue(host, model, theirs, values, draft)
    credentials = (values.get(f"ETCD_{each}_FILE") for each in ("TRUSTED_CA", "CERT", "KEY"))
    units = {path: text for path, text in theirs.files.items() if "/systemd/" in path}
    task = JoinEtcd(
        gateway=Gateway([each.url for each in others if each.url], *credentials),
        name=name,
        peer_url=values["ETCD_INITIAL_ADVERTISE_PEER_URLS"],
        data_dir=values.get("ETCD_DATA_DIR", "/var/lib/etcd"),
        environment_file=theirs.environment_file,
        environment=environment,
        unit_files=[
            Write(f"/etc/systemd/{path.partition('/systemd/')[2]}", text, 0o644) for path, text in units.items()
        ],
        record=Write(paths.OWNED_OF["etcd"], model.seen.records.get(paths.OWNED_OF["etcd"])),
        release=release,
        ca_key_path=ca.key_path,
        timeout=host.wanted.timeout,
    )
    _keep_what_it_has(host, task, theirs, member, draft)
    draft.step(Phase.JOIN, ShareEtcdKey(ca.key_path), on=model.name)
    draft.step(Phase.JOIN, task)
    draft.share(Trait.JOINS_ETCD)


def _keep_what_it_has(host: Host, task: JoinEtcd, theirs: EtcdService, member: Member | None, draft: Draft) -> None:
    """A host whose etcd has this cluster's CA has our files, or its builder's. Those are only brought up to date."""
    own = etcd_hosts.service(host)
    writes: foreign_files.Writes = {}
    if not (own and x509.same_authority(own.ca, theirs.ca)):
        values = envfile.parse(task.environment)
        writes = dict.fromkeys(
            [task.environment_file, *(values[key] for pair in _PAIRS for key in pair if key in values)]
        )
        writes |= foreign_files.of_texts({each.path: each.content or "" for each in task.unit_files})
        writes[task.ca_key_path] = None
        if task.gateway.ca:
            writes |= foreign_files.of_texts({task.gateway.ca: str(theirs.ca)})
    data = f"{task.data_dir}/member"
    if not (member and member.name):
        writes[data] = None
    in_the_way = foreign_files.replaced(host, writes, draft) if writes else []
    if copied := [path for path in in_the_way if path not in (data, task.ca_key_path)]:
        draft.step(Phase.PREPARE, KeepCopies(copied))


def _name(host: Host, theirs: EtcdService, member: Member | None, everyone: list[Member]) -> str:
    taken = {each.name for each in everyone if each is not member}
    stated = host.wanted.of(etcd_version.Variables).name
    if stated in taken:
        raise Refusal(f"etcd has a member {stated} already. Give it another etcd_member_name.")
    numbered = (name for number in range(1, len(taken) + 2) if (name := f"etcd{number}") not in taken)
    is_numbered = theirs.options.get("name", "").removeprefix("etcd").isdigit()
    return stated or (member.name if member else "") or (next(numbered) if is_numbered else host.name)


def _environment(host: Host, model: Host, theirs: EtcdService, name: str) -> str:
    """The model's, with this host's name, addresses and certificates."""
    text = theirs.files[theirs.environment_file]
    peer = theirs.options.get("initial-advertise-peer-urls", "")
    known = addresses.parse([urlsplit(peer).hostname or ""])
    own = addresses.parse(host.seen.system.addresses)
    alike = [address for address in own if not known or address.version == known[0].version]
    nearest = min(alike, key=lambda address: int(address) ^ int(known[0]) if known else 0, default=None)
    address = host.wanted.ip or nearest
    if address is None or "," in peer:
        raise Refusal("It cannot be told at which address its etcd member should be. Set ip.")

    def moved(url: str, to: str) -> str:
        parts = urlsplit(url)
        shared = parts.hostname in (None, "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
        return url if shared else parts._replace(netloc=f"{bracketed(to)}:{parts.port}").geturl()

    for key, value in envfile.parse(text).items():
        new = value
        if key.endswith("_URLS"):
            to = host.wanted.access_ip if "ADVERTISE" in key and host.wanted.access_ip else str(address)
            new = ",".join(moved(url, to) for url in value.split(","))
        elif any(key in pair for pair in _PAIRS):
            new = f"{os.path.dirname(value)}/{os.path.basename(value).replace(model.name, host.name)}"
        elif value == theirs.options.get("name"):
            new = name
        if new != value:
            text = envfile.assign(text, key, new)
    return text


def _issue(host: Host, model: Host, theirs: EtcdService, values: dict[str, str], draft: Draft) -> None:
    """The others need no new certificates: a member's only has to name itself."""
    wanted = host.wanted.of(etcd_client.Variables)
    ca = model.fact(EtcdCertificates).authorities["hosts"]
    urls = [url for key, value in values.items() if key.endswith("_URLS") for url in value.split(",")]
    ips = addresses.parse(["127.0.0.1", "::1", *(urlsplit(url).hostname or "" for url in urls)])
    names = [f"IP:{ip}" for ip in dict.fromkeys(ips) if not ip.is_unspecified] + ["DNS:localhost"]
    chain = x509.load(theirs.certificates.get(theirs.options.get("cert-file", "")))
    shared = chain[0].names if chain else ()
    names += [f"DNS:{name}" for name in shared if name.startswith("etcd.") or name == "etcd"]
    sign = certificates.SignCertificate(ca.certificate_path, ca.key_path, wanted.certificate_days, names)
    key_paths = {values[cert]: values[key] for cert, key in _PAIRS if cert in values and key in values}
    for path, key_path in key_paths.items():
        role = "admin" if path == values.get("ETCDCTL_CERT") else "member"
        subject = f"etcd-{role}-{host.name.partition('.')[0]}"
        draft.step(Phase.STAGE, certificates.CreateSigningRequest(key_path, subject, wanted.key_bits))
        draft.step(Phase.STAGE, sign, on=model.name)
        trusted = values.get("ETCD_TRUSTED_CA_FILE", ca.certificate_path)
        draft.step(Phase.STAGE, certificates.InstallCertificate([], path, key_path, trusted, str(theirs.ca), []))
