"""Which image a control-plane component moves to, and what etcd's step means."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._common import Version
from .. import Draft, Level, Refusal

ETCD_FLOORS = {6: Version(3, 5, 32), 7: Version(3, 6, 11)}
"""What etcd's own upgrade guides want on every member before that minor release."""


class Image(NamedTuple):
    repository: str
    tag: str
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Image:
        name, _at, digest = text.partition("@")
        repository, colon, tag = name.rpartition(":")
        return cls(repository, tag, digest) if colon and "/" not in tag else cls(name, "", digest)

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return f"{self.repository}{tag}{digest}"

    @property
    def release(self) -> tuple[int, ...]:
        """The release's numbers, which are empty if the tag names none."""
        match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", self.tag)
        return tuple(map(int, match.groups())) if match else ()


def moved(name: str, running: Image, rendered: list[Image], new: Image, draft: Draft) -> Image:
    """Returns the image to write. A registry that kubeadm would not have `rendered` is a hand edit, and stays."""
    if running.repository not in {image.repository for image in [*rendered, new]}:
        draft.note(f"hand edit kept: {name} image from {running.repository} (kubeadm would write {new.repository})")
        return new._replace(repository=running.repository)
    if running.repository != new.repository:
        draft.differs("manifest", Level.RESTART, f"{name} image", running.repository, new.repository)
    return new


def check_component(name: str, running: Image, rendered: list[Image], new: Image, target: Version) -> None:
    if running.digest or running.tag not in {image.tag for image in rendered}:
        raise Refusal(
            f"The manifest of {name} has the image {running}, which was put there by hand and has no counterpart in "
            f"{target}. To take kubeadm's, add `{name} image` to slotwise_discard_edits."
        )
    if Version.of_image(str(new)) != target:
        raise Refusal(f"A patch in kubeadm_patches_dir holds {name} at the image {new}. Change or remove that patch.")


def etcd_downgrade_note(wanted: Version | str) -> str:
    return f"once every member has {wanted}, only a snapshot's restore or etcd's downgrade steps undo that"


def etcd_may_move(running: Image, new: Image, draft: Draft) -> bool:
    """Returns whether etcd may get the new image, and says in the plan what happens to its version either way."""
    old = _release_text(running)
    wanted = _release_text(new)
    is_pinned = running.digest or not running.release
    if is_pinned or running.release > new.release:
        why = "its image is pinned" if is_pinned else "it is newer"
        draft.note(f"etcd is left as it is, at {old}, since {why}; kubeadm would write {new}")
        return False
    if running.tag == new.tag:
        draft.note(f"etcd stays at {old}")
        return True

    step = new.release[1] - running.release[1]
    if step > 1:
        raise Refusal(
            f"etcd runs {old}, and kubeadm would move it to {wanted}, which skips a minor release. Set "
            f"etcd.local.imageTag in the ConfigMap kubeadm-config to a 3.{running.release[1] + 1} release first."
        )
    if old == wanted:
        draft.differs("etcd", Level.RESTART, "etcd", running.tag, new.tag)
    else:
        draft.differs("etcd", Level.RESTART, "etcd", old, wanted)

    if step:
        draft.note(etcd_downgrade_note(wanted))
        floor = ETCD_FLOORS.get(new.release[1], ())
        if running.release < floor:
            draft.note(
                f"etcd's maintainers want {'.'.join(map(str, floor))} or later on every member before {wanted}; "
                f"to stay on {old}, set etcd.local.imageTag to {running.tag} in the ConfigMap kubeadm-config"
            )
    return True


def _release_text(image: Image) -> str:
    return ".".join(map(str, image.release)) if image.release else str(image)
