"""Words that clients and the daemon must agree on. Light enough for every command to import."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from crabtalk.config.text import utf8

Mode = Literal["plan", "ask", "accept-edits", "auto", "dont-ask", "bypass"]
MODES: tuple[Mode, ...] = get_args(Mode)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

MAX_TEXT = 4 << 20
"""The most bytes in one message to an agent."""

DEFAULT_AGENT = "crab"
EXPLORER = "explore"
NAME = re.compile(r"[^\W_][\w.-]{0,47}")
NAME_ADVICE = "a name is 1 to 48 letters, digits, dots, hyphens and underscores."
COMMAND = re.compile(r"[a-z0-9][a-z0-9_-]{0,47}")
COMMAND_ADVICE = "a command's name is 1 to 48 lower-case letters, digits, hyphens and underscores."
CHANNELS = ("telegram", "discord", "slack", "whatsapp", "wechat", "trello")
SERVICES = ("daemon", "search", *CHANNELS)
"""The built-in commands that take `start`, `stop`, `run` and `logs`."""
DASHBOARD_CHANNEL = "dashboard"
DASHBOARD_ADDRESS = "127.0.0.1:5635"
"""Where the daemon listens for its dashboard and its workers, if `[gateway] listen` is unset."""
RULE = re.compile(r"([\w*-]{1,128})(?:\((.{1,2000})\))?", re.DOTALL)
RULE_ADVICE = (
    'a rule is a tool\'s name, or one with a pattern: "bash(git push:*)", "read(**/.env)".'
)
DESTINATION = re.compile(r"owner|[a-z][a-z0-9-]{0,47}:[^\s\x00-\x1f]{1,200}")
DESTINATION_ADVICE = "A destination is `owner`, or a channel and a chat: telegram:123456789."

CALLER_VARIABLES = (
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "PYENV_VERSION",
    "PYTHONPATH",
    "NVM_BIN",
    "JAVA_HOME",
    "GOPATH",
)
"""The part of a client's environment that is stored, for a job or a turn that a restart resumes."""


def toolchain(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: utf8(environ[name]) for name in CALLER_VARIABLES if name in environ}


ASKING = "asking"
"""The `stop` of a letter about a turn that waits for an approval. A chat app shows the question."""
