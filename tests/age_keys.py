"""Keys made by the real tools."""

from tools.lab.shell import run


def age_key(path):
    """Writes a private key, and returns its public one."""
    run("age-keygen", "--output", path)
    return run("age-keygen", "-y", path).strip()


def ssh_key(path, *options):
    run("ssh-keygen", "-q", "-f", path, *(options or ("-t", "ed25519", "-N", "")), "-C", "a comment, with a comma")
    return path.with_name(f"{path.name}.pub").read_text().strip()
