import calendar
import dataclasses
import math
from types import SimpleNamespace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import apt, apt_sources, openpgp
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages.package_manager import (
    Source,
    source_for,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.versions import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.version import package_source
from tests.unit.node.signing_key import signing_key
from tests.unit.plan.builders import host

URL = "https://mirror.test/core:/stable:/v1.33/deb"
LIST, SOURCES, KEY = "/etc/apt/sources.list.d/k.list", "/etc/apt/sources.list.d/k.sources", "/etc/apt/keyrings/k.gpg"
LINE = f"deb [signed-by={KEY}] {URL}/ /\n".encode()


def entry(content, path=LIST, key=None):
    (found,) = apt_sources.entries(path, content.decode("latin-1"))
    return dataclasses.replace(found, keys={KEY: key.decode("latin-1")} if key else {})


@pytest.fixture(scope="module")
def copies():
    with signing_key("rsa2048") as key, signing_key() as stranger:
        found = SimpleNamespace(fingerprint=key.fingerprint, old=key.export(), old_armored=key.export(armor=True))
        key.extend("never", on="20200201")
        found.new, found.new_armored = key.export(), key.export(armor=True)
        key.extend("1d", on="20200301")
        found.shortened, found.other, found.other_armored = key.export(), stranger.export(), stranger.export(armor=True)
        found.signed = stranger.gpg("--clearsign", stdin=b"Origin: k8s\n", on="20200102")
    return found


def test_fingerprints_and_expiries_are_those_that_gpg_gave(copies):
    (old,), (new,) = openpgp.keys(copies.old), openpgp.keys(copies.new_armored)
    assert (old.fingerprint, old.expiry_date) == (copies.fingerprint, "2020-12-31")
    assert (new.fingerprint, new.expires) == (copies.fingerprint, math.inf)


def test_a_keyring_keeps_its_form_and_its_other_keys(copies):
    assert openpgp.refreshed(copies.other + copies.old, copies.new_armored) == copies.other + copies.new
    for newline in (b"\n", b"\r\n"):
        old, new = (
            (b"# ours\n" + key + copies.other_armored).replace(b"\n", newline)
            for key in (copies.old_armored, copies.new_armored)
        )
        assert openpgp.refreshed(old, copies.new) == new


def test_a_key_inside_a_source_is_refreshed_there(copies):
    def source(key):
        indented = b"".join(b" " + (line or b".") + b"\n" for line in key.splitlines())
        return f"Types: deb\nURIs: {URL}\nSuites: /\nSigned-By:\n".encode() + indented

    assert list(apt.keyrings(entry(source(copies.old_armored), SOURCES))) == [SOURCES]
    assert openpgp.refreshed(source(copies.old_armored), copies.new) == source(copies.new_armored)


def test_only_a_later_copy_of_the_same_key_is_taken(copies):
    for offered in (copies.old_armored, copies.shortened, copies.other, b"", b"<html>", copies.new[:-1]):
        assert openpgp.refreshed(copies.old, offered) == copies.old
    assert openpgp.refreshed(copies.old, copies.other + copies.new) == copies.new


def test_a_damaged_keyring_is_left_alone(copies):
    for end in range(len(copies.old)):
        assert openpgp.refreshed(copies.old[:end], copies.new) == copies.old[:end]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (LIST, f"# deb [signed-by=/old.gpg] {URL}/ /\r\ndeb [ arch=amd64 signed-by={KEY} ] {URL}/ / # k8s\r\n"),
        (LIST, f"deb [signed-by={KEY},ABCD] https://mirror.test/ core:/stable:/v1.33/deb/"),
        (SOURCES, f"Types: deb\r\nURIs: {URL}/\r\n# Signed-By: /old.gpg\r\nSuites: ./\r\nsigned-by:\r\n {KEY}\r\n"),
        (SOURCES, f"Enabled: no\nURIs: {URL}\nSuites: /\n\nURIs: {URL}\nSuites: /\nSigned-By: {KEY}\n"),
    ],
)
def test_the_entry_in_force_is_found_in_either_format(path, text):
    assert [(each.url, list(each.keys)) for each in apt_sources.entries(path, text)] == [(URL, [KEY])]


@pytest.mark.parametrize("path", [LIST, "/etc/apt/sources.list"])
def test_only_the_entry_of_kubernetes_moves_and_all_else_stays_as_it_was_typed(root, programs, monkeypatch, path):
    others = (
        b"# next: /v1.34/deb/ \xe9\r\ndeb https://v.test/tool/v1.7/deb/ /\r\ndeb https://m.test/cri-o:/v1.33/deb/ /\r\n"
    )
    files.write(path, others + LINE + others)
    programs.answer("madison", "kubeadm | 1.34.3-1.1 | x")
    monkeypatch.setattr(
        apt.Apt, "_download", lambda _self, _names, _version, to, _advice: files.write(f"{to}/usr/bin/kubeadm", "")
    )
    apt.Apt().stage(["kubeadm"], "1.34.3", "/usr/local/bin")
    with open(path, "rb") as file:
        assert file.read() == others + LINE.replace(b"v1.33", b"v1.34") + others


def test_a_source_that_does_not_offer_the_version_is_not_moved(root, programs):
    files.write(LIST, LINE)
    with pytest.raises(NodeError, match=r"No apt source offers kubeadm 1\.34\.99"):
        apt.Apt().stage(["kubeadm"], "1.34.99", "/usr/local/bin")
    assert files.read(LIST) == LINE.decode()


def test_of_several_entries_one_moves_and_none_if_one_has_the_version():
    sources = [entry(LINE.replace(b"v1.33", minor)) for minor in (b"v1.32", b"v1.33")]
    assert [source_for(sources, version).minor for version in ("1.32.1", "1.33.1", "1.34.1")] == [32, 33, 33]


def test_what_apt_has_downloaded_tells_which_entry_has_the_kubelet_and_which_key_signs_it(root, copies):
    files.write(LIST, "deb https://me:pw@m.test/a_b/v1.33/deb/ /\ndeb https://m.test/kube-tool/v1.33/deb/ ./\n")
    lists = "/var/lib/apt/lists/m.test_"
    files.write(f"{lists}a%5fb_v1.33_deb_Packages", "Package: kubelet\n")
    files.write(f"{lists}kube-tool_v1.33_deb_._Packages", "Package: kubelet-tool\n")
    trusted = {"/etc/apt/trusted.gpg": copies.old + copies.other, "/etc/apt/trusted.gpg.d/a.asc": copies.new_armored}
    for path, content in {**trusted, "/etc/apt/trusted.gpg.d/debian-a.gpg": copies.new}.items():
        files.write(path, content)
    assert [(source.start, list(source.keys)) for source in apt.Apt().sources()] == [(0, list(trusted))]
    files.write(f"{lists}a%5fb_v1.33_deb_InRelease", copies.signed)
    assert list(apt.Apt().sources()[0].keys) == ["/etc/apt/trusted.gpg"]
    assert [key.packets for key in openpgp.signers(copies.signed, copies.old + copies.other)] == [copies.other]


def test_a_key_that_cannot_be_fetched_stays_and_the_advice_shows_no_password(copies, monkeypatch):
    def fail(url, scratch):
        raise NodeError("404 Not Found.")

    monkeypatch.setattr(apt, "_download_file", fail)
    source = entry(LINE.replace(b"//", b"//me:secret@"), key=copies.old)
    prepared, advice = apt.Apt()._prepared(source, "")
    assert prepared == source
    assert f"{URL.replace('//', '//(hidden)@')}/Release.key cannot be fetched: 404" in apt._complaint(
        "E: not signed", advice
    )
    assert apt._complaint("", advice) == ""


def notes(sources, today, target=None):
    facts = dataclasses.replace(host("w1").seen, sources=sources, now=calendar.timegm((*today, 0, 0, 0)))
    return package_source.notes(facts, target and Version.parse(target))


def test_the_plan_names_an_expiry_from_30_days_before(copies):
    contents = [entry(LINE, key=copies.old)]
    assert notes(contents, (2020, 11, 30)) == []
    assert f"{KEY} expires on 2020-12-31: the next version change takes" in notes(contents, (2020, 12, 1))[0]
    assert f"{KEY} expired on 2020-12-31: this run takes" in notes(contents, (2021, 1, 1), "1.33.9")[0]


def test_the_plan_says_what_staging_does_to_the_source(copies):
    contents = [entry(LINE, key=copies.new)]
    always = (
        "the Kubernetes packages are held (apt-mark hold); "
        f"{KEY} is refreshed if the repository has a later copy of the same key"
    )
    assert notes(contents, (2026, 1, 1), "1.33.9") == [always]
    assert notes(contents, (2026, 1, 1), "1.34.3") == [f"{LIST} moves to the v1.34 repository; {always}"]
    repo = [Source("rpm", "/etc/yum.repos.d/k.repo", 0, "", "https://mirror.test/v1.33/rpm/")]
    assert notes(repo, (2026, 1, 1), "1.34.3") == ["/etc/yum.repos.d/k.repo moves to the v1.34 repository"]
    assert notes([], (2026, 1, 1), "1.34.3") == []
