import pytest

from proxy.config.load import ConfigError, loads
from proxy.config.secrets import read_secrets

TEXT = """\
[agents.a]
upstream = "openai"
key_env = "A_KEY"
upstream_key_env = "PROVIDER_KEY"
[agents.b]
upstream = "openai"
key_env = "B_KEY"
upstream_key_env = "PROVIDER_KEY"
[operators.ana]
token_env = "ANA_TOKEN"
[approvals]
notify_env = "SLACK_URL"
token_env = "DESK_TOKEN"
[data.d]
url = "https://data.example/"
token_env = "DATA_TOKEN"
[[guards]]
name = "g"
hook = "https://hook.example/"
token_env = "HOOK_TOKEN"
"""
LINES = {"A_KEY": 3, "PROVIDER_KEY": 4, "B_KEY": 7, "ANA_TOKEN": 10, "SLACK_URL": 12, "DESK_TOKEN": 13}
LINES |= {"DATA_TOKEN": 16, "HOOK_TOKEN": 20}
ENVIRON = {name: f"hunter-{line}" for name, line in LINES.items()} | {"SLACK_URL": "https://slack.example/hunter"}


def report(**changes):
    with pytest.raises(ConfigError) as caught:
        read_secrets(loads(TEXT), {name: value for name, value in (ENVIRON | changes).items() if value is not None})
    assert "hunter" not in str(caught.value)
    return str(caught.value)


def test_only_the_named_variables_are_read_and_none_is_shown():
    secrets = read_secrets(loads(TEXT), ENVIRON | {"A_KEY": "hunter\r\n", "OTHER": "x"})
    assert secrets.get("A_KEY") == "hunter" and "hunter" not in repr(secrets)
    assert secrets.get("ECLUSE_ADMIN_TOKEN") is secrets.get("OTHER") is secrets.get(None) is None


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("value", [None, " ", "hunter\nX-Other: 1", "hunteré"])
def test_a_variable_that_cannot_be_used_is_named_with_its_line(name, value):
    assert report(**{name: value}).startswith(f"ecluse.toml:{LINES[name]}: the variable {name} ")


@pytest.mark.parametrize("other", ["B_KEY", "ANA_TOKEN", "ECLUSE_ADMIN_TOKEN"])
def test_no_two_callers_share_a_key(other):
    assert "has the same key as" in report(**{other: ENVIRON["A_KEY"]})
