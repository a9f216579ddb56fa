"""Where settings come from."""

import pytest

from stlwatch.errors import InputError
from stlwatch.monitor.service.settings import ServiceSettings


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    config = tmp_path / "stlwatch.toml"
    config.write_text(
        '\ufeffkafka = ["a:1", "b:2"]\r\nPort = 1\r\ngroup = "filed"\r\nkeep-hours = 1\r\nstate = "run"\r\n'
        '[column]\r\nspeed = "v, mph"\r\n'
    )
    monkeypatch.setenv("STLWATCH_PORT", "2")
    monkeypatch.setenv("STLWATCH_GROUP", "exported")
    settings = ServiceSettings.gather(config, {"port": 0, "group": None, "column": ()})
    assert (settings.port, settings.group, settings.keep_hours) == (0, "exported", 1)
    assert (settings.kafka, settings.state, settings.column) == ("a:1,b:2", tmp_path / "run", ["speed=v, mph"])
    assert (settings.host, settings.protocol) == ("127.0.0.1", "PLAINTEXT")
    assert settings.own_topics()["events"] == "stlwatch.events"


def test_a_secret_saved_as_utf_16_is_refused_by_name(tmp_path):
    (file := tmp_path / "password").write_text("hunter2", encoding="utf-16")
    with pytest.raises(InputError, match="password is not UTF-8"):
        ServiceSettings(kafka="a:1", sasl_username="me", sasl_password_file=file).client_options()


@pytest.mark.parametrize(
    ("filed", "exported", "message"),
    [
        ("prot = 1", {}, "stlwatch.toml: prot: there is no such setting"),
        ("", {"PORT": "tcp://10.0.0.1:80"}, "STLWATCH_PORT: Input should be a valid integer"),
        ("", {"KAFKA": "kafka://me:hunter2@host:9092"}, "STLWATCH_KAFKA: this is not a Kafka address"),
        ("", {"SASL_PASSWORD": "hunter2"}, "would not use the SASL name and password"),
        ('sasl_username = "me"', {}, "SASL needs"),
        ('events_topic = "stlwatch.samples"', {}, "each need a topic"),
        ('tls_ca_file = "none.pem"', {}, "tls_ca_file: Path does not point to a file"),
        ('oauth_scope = "kafka"', {}, "need --sasl-mechanism OAUTHBEARER"),
        ('sasl_mechanism = "oauthbearer"', {}, "OAUTHBEARER needs --oauth-token-url"),
        ('oauth_token_url = "http://login.example/hunter2"', {}, "must be an https:// address"),
        ('oauth_extension = ["lkc-1"]', {}, "write NAME=VALUE"),
        ("sasl_password = hunter2", {}, "not TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_source_and_without_secrets(tmp_path, monkeypatch, filed, exported, message):
    (config := tmp_path / "stlwatch.toml").write_text(f'kafka = "a:1"\n{filed}')
    for name, value in exported.items():
        monkeypatch.setenv(f"STLWATCH_{name}", value)
    with pytest.raises(InputError, match=message) as refusal:
        ServiceSettings.gather(config, {})
    assert "hunter2" not in str(refusal.value)
