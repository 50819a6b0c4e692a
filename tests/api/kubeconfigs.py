"""Kubeconfigs for the test's API server, and who they are to it."""

import base64
import sys
from pathlib import Path

import pytest
import yaml


def whoami(client):
    review = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


@pytest.fixture
def config(api, tmp_path):
    """Writes the admin's kubeconfig with some settings changed (None removes one), or with another user."""

    def write(cluster=(), user=None):
        document = yaml.safe_load(Path(api.kubeconfig).read_text())
        settings = document["clusters"][0]["cluster"] | dict(cluster)
        document["clusters"][0]["cluster"] = {key: value for key, value in settings.items() if value is not None}
        if user is not None:
            document["users"][0]["user"] = user
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        return str(tmp_path / "config")

    return write


@pytest.fixture
def admin(api):
    user = yaml.safe_load(Path(api.kubeconfig).read_text())["users"][0]["user"]
    return {key.removesuffix("-data"): base64.b64decode(value).decode() for key, value in user.items()}


@pytest.fixture
def token(world):
    accounts = f"/api/v1/namespaces/{world.namespace}/serviceaccounts"
    world.client.post(accounts, {"metadata": {"name": "robot"}})
    return world.client.post(f"{accounts}/robot/token", {"spec": {}})["status"]["token"]


def plugin(tmp_path, code):
    """A credential plugin beside the kubeconfig, named by a relative path."""
    (tmp_path / "login").write_text(f"#!{sys.executable}\nimport json, os, sys, time\n{code}\n")
    (tmp_path / "login").chmod(0o700)
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login"}}
