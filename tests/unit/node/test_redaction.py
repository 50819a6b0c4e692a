import time

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.redaction import redact, remember, secrets_in


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host/a", "https://(hidden)@host/a"),
        ("https://me:p@w@host/a", "https://(hidden)@host/a"),
        ("https://me:p/w@host/a", "https://(hidden)@host/a"),
        ("https://me:a/b?c@host/a", "https://(hidden)@host/a"),
        ("https://to/ken@host", "https://(hidden)@host"),
        ("(see https://host/a?sig=x@y).", "(see https://host/a?(hidden))."),
        ("https://me:pw@host/a?sig=x", "https://(hidden)@host/a?(hidden)"),
        ("https://a:2379,https://me:pw@b:2379", "https://a:2379,https://(hidden)@b:2379"),
        ("kubelet --manifest-url-header=a:b --v=2", "kubelet --manifest-url-header=(hidden) --v=2"),
        ('FLAG: --client-secret="a b"', "FLAG: --client-secret=(hidden)"),
        ("AWS_SECRET_ACCESS_KEY=/x+y= HOME=/root", "AWS_SECRET_ACCESS_KEY=(hidden) HOME=/root"),
        ('{"password": "a\\"b", "user": "me"}', '{"password": (hidden), "user": "me"}'),
        ('{"header": {"X-Any": ["a"]}}', '{"header": (hidden)}'),
        ('line 3:\n  password = "a"', "line 3:\n  password = (hidden)"),
        ("sent 'Authorization: Bearer a' twice", "sent 'Authorization: (hidden)' twice"),
    ],
)
def test_a_secret_is_known_by_its_place(text, shown):
    assert redact(text) == shown
    assert redact(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://registry:5000/v2/pause@sha256:0a1b",
        "https://dl.k8s.io/release/v@VERSION@/bin",
        "https://mirror.example.com/@scope/file",
        "Did you mean https://dl.k8s.io?",
        "write it as key=value:Effect, or {key: value}",
        "--token-auth-file=/etc/tokens --enable-bootstrap-token-auth=true --authorization-mode=Node,RBAC",
        "--requestheader-username-headers=X-Remote-User --service-account-max-token-expiration=24h",
        'User "oidc:jane@example.com" cannot read the Secret: forbidden',
        "w1, auth: it is not Ready",
        "kubelet --manifest-url-header: running unset, wanted (hidden)",
    ],
)
def test_what_is_no_secret_stays_readable(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("--manifest-url-header", "a:b", "(hidden)"),
        ("staticPodURLHeader.X-Any", '["a"]', "(hidden)"),
        ("DB_PASSWORD", "1234", "(hidden)"),
        ("X-Api-Key", "a", "(hidden)"),
        ("--client-secret", "a (dropped from the inventory)", "(hidden) (dropped from the inventory)"),
        ("--client-secret", "unset", "unset"),
        ("authorization.mode", "Webhook", "Webhook"),
        ("configMapAndSecretChangeDetectionStrategy", "Watch", "Watch"),
        ("volumes.secrets", '{"hostPath": "/etc/a"}', '{"hostPath": "/etc/a"}'),
    ],
)
def test_a_value_is_hidden_if_its_name_says_so(name, value, shown):
    assert redact(value, name) == shown


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("http_proxy", "me:sw0rd/fish@proxy:3128"),
        ("dl_k8s_io_url", "https://me:sw0rd/fish@host"),
        ("kubelet_custom_flags", ["--manifest-url-header", "X-Any:sw0rd/fish"]),
        ("kubelet_config_extra_args", {"staticPodURLHeader": {"X-Any": ["Bearer sw0rd/fish"]}}),
        ("containerd_registry_auth", [{"registry": "registry.example.com", "password": "sw0rd/fish"}]),
    ],
)
def test_a_variables_secret_is_hidden_where_a_program_quotes_it_alone(name, value):
    remember(secrets_in(value, name))
    said = "registry.example.com refuses sw0rd/fish, or sw0rd%2Ffish"
    assert redact(said) == "registry.example.com refuses (hidden), or (hidden)"


def test_ordinary_values_are_not_remembered():
    assert remember(["true", "1.34.3", "v1.34.3", "110", "drain", "systemd", "1h30m0s", "1024Mi", "10.0.0.1", ""]) == []


@pytest.mark.parametrize("unit", ["a", "a=", "://", "://a@", '"token": ', "token=", "a.", "a:", " ", '\\"', "a-"])
def test_a_long_text_takes_no_long_time(unit):
    text = "https://" + unit * (100_000 // len(unit))
    began = time.process_time()
    redact(text)
    list(secrets_in(text))
    assert time.process_time() - began < 3


def test_a_webhooks_url_is_a_secret_as_a_whole():
    url = "https://hooks.example/services/T0/B0/abcdefgh"
    assert url in secrets_in(url, "rolling_slots_webhook_url")
