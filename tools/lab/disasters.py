"""The bad day: certificates that have expired, etcd's data gone, a reinstalled host."""

import base64
import json
import re
import shutil
from collections.abc import Callable, Iterable

from . import disks, pki
from .lab import Lab
from .shell import in_parallel

_PEM = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
_FIND = "find /etc/kubernetes /etc/ssl/etcd /etc/calico /var/lib/kubelet/pki -name tmp -prune -o -type f -print"
_READ = "import json, sys; print(json.dumps({path: open(path).read() for path in sys.stdin.read().split()}))"
_WRITE = "import json, sys\nfor path, text in json.load(sys.stdin).items(): open(path, 'w').write(text)"


def _files(lab: Lab, host: str) -> dict[str, str]:
    return dict(json.loads(lab.ssh(host, f'{_FIND} | python3 -c "{_READ}"')))


def _authorities(lab: Lab) -> list[pki.Identity]:
    first = _files(lab, "cp1")
    keys = [path for path in first if re.search(r"ca(\.key|-key\.pem)$", path)]
    pairs = ((key.replace(".key", ".crt").replace("-key", ""), key) for key in keys)
    return [pki.load(first[certificate].encode(), first[key].encode()) for certificate, key in pairs]


def expire(lab: Lab, hosts: Iterable[str]) -> None:
    """Expire every certificate on the hosts that one of the cluster's CAs has signed."""
    authorities = _authorities(lab)
    _change_certificates(lab, hosts, lambda pem: pki.expired(pem, authorities))


def shorten_authorities(lab: Lab, hosts: Iterable[str], days: int) -> None:
    """Have every copy of the CAs on the hosts end in that many days, or that many ago if it is negative."""
    ending = {each.certificate_pem.strip(): pki.ending_in(each, days) for each in _authorities(lab)}
    _change_certificates(lab, hosts, lambda pem: ending.get(pem, pem))


def _change_certificates(lab: Lab, hosts: Iterable[str], change: Callable[[str], str]) -> None:
    def aged(text: str) -> str:
        text = re.sub(_PEM, lambda match: change(match[0]), text)
        embedded = r"(?:(?<=client-certificate-data: )|(?<=certificate-authority-data: ))\S+"
        return re.sub(
            embedded, lambda m: base64.b64encode(aged(base64.b64decode(m[0]).decode()).encode()).decode(), text
        )

    for host in hosts:
        changed = {path: new for path, text in _files(lab, host).items() if (new := aged(text)) != text}
        lab.ssh(host, f'python3 -c "{_WRITE}"', stdin=json.dumps(changed))


def power_cycle(lab: Lab, hosts: Iterable[str]) -> None:
    names = list(hosts)
    in_parallel(lab.stop, names)
    in_parallel(lab.start, names)


def lose_etcd_data(lab: Lab, hosts: Iterable[str]) -> None:
    names = list(hosts)
    in_parallel(lab.stop, names)
    for host in names:
        shutil.rmtree(lab.disk(host) / "var/lib/etcd/member", ignore_errors=True)
    in_parallel(lab.start, names)


def reimage(lab: Lab, host: str) -> None:
    """The host comes back at its address with containerd, and nothing of Kubernetes."""
    lab.stop(host)
    directory = lab.disk(host).parent
    for part in ("upper", "work", "containerd", "kubelet"):
        shutil.rmtree(directory / part)
    key, ca = ((lab.directory / file).read_text() for file in ("key.pub", "registry-ca.crt"))
    disks.prepare(directory, lab.shape, lab.shape.host(host), [], key, ca)
    lab.start(host)
