"""What a `keyring:NAME` secret says when the keychain does not give it."""

import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from keyring.errors import KeyringLocked, NoKeyringError

from crabllm import ConfigError, GatewayConfig
from crabllm.config.source import Source, Sources


@pytest.mark.parametrize(
    ("outcome", "advice"),
    [
        (KeyringLocked(), "is locked. Unlock it"),
        (NoKeyringError(), "is not available"),
        (None, f"Run: {sys.executable} -m keyring set crabtalk 'my key'"),
    ],
    ids=["locked", "absent", "empty"],
)
def test_the_error_names_the_mend(outcome, advice):
    source = Source.parse(Path("crabllm.toml"), 'admin_token = "keyring:my key"')
    with patch("keyring.get_password", side_effect=[outcome]), pytest.raises(ConfigError) as caught:
        Sources([source], {}).convert(GatewayConfig)
    assert advice in str(caught.value)
