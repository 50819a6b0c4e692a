"""Changes to a lab that tests, benchmarks and campaigns all make."""

from . import pki
from .lab import Lab

PKI = "/etc/kubernetes/pki"


def remove(lab: Lab, host: str, **variables: object) -> None:
    lab.playbook("remove_node", vars={"node": host, "skip_confirmation": True, **variables})
    delete_pods_of(lab, host)


def delete_pods_of(lab: Lab, host: str) -> None:
    """The cluster would collect a removed Node's pods a minute later, and the host may be about to join again."""
    lab.kubectl("delete", "pods", "--all-namespaces", "--force", f"--field-selector=spec.nodeName={host}")


def authority(lab: Lab, name: str = "ca") -> pki.Identity:
    """One of the cluster's CAs with its key, such as `etcd/ca`."""
    return pki.load(*(lab.ssh("cp1", f"cat {PKI}/{name}.{part}").encode() for part in ("crt", "key")))


def age(lab: Lab, name: str, ca: str, days: int, host: str = "cp1") -> None:
    """Sign a certificate again for that many days, with its key and names, and with its old modification time."""
    lab.ssh(
        host,
        f"cd {PKI} && openssl x509 -in {name}.crt -CA {ca}.crt -CAkey {ca}.key -days {days} -set_serial {days} "
        f"-out /run/c && touch -r {name}.crt /run/c && mv /run/c {name}.crt",
    )
