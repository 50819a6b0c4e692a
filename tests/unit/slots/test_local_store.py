import json

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Claim, Limits
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.local_store import LocalStore
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.store import ClaimConflict

CLAIM = Claim("slotwise-h1", "me", 60, Candidate("h1", "h1", frozenset("a")), Limits(2, {"a": 1}), "applying", "play")


def test_claim_is_stored_whole_and_changed_only_from_its_current_revision(tmp_path):
    store = LocalStore(tmp_path)
    with store.attend("me"):
        first = store.create(CLAIM)
        second = store.update(first)
        assert store.claims() == [second]
        for write, claim in [(store.create, CLAIM), (store.update, first), (store.delete, first)]:
            with pytest.raises(ClaimConflict):
                write(claim)


def test_claim_goes_with_the_last_process_of_its_holder(tmp_path):
    store = LocalStore(tmp_path)
    with store.attend("me"):
        store.create(CLAIM)
    assert store.claims() == []
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]


def test_file_of_a_newer_release_is_reported_and_kept(tmp_path):
    (tmp_path / "slotwise-h1.json").write_text(json.dumps({"version": 2}))
    assert [claim.newer for claim in LocalStore(tmp_path).claims()] == [True]
    assert (tmp_path / "slotwise-h1.json").exists()


def test_directory_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SlotwiseError, match="Slots cannot be kept in"):
        LocalStore(tmp_path / "file/slots").claims()


def test_a_run_that_has_left_leaves_no_file_though_a_worker_still_has_it_open(tmp_path):
    store = LocalStore(tmp_path)
    with store.attend("me"):
        store.leave("me")
        assert store.claims() == []
        assert [path.name for path in tmp_path.iterdir()] == ["lock"]
