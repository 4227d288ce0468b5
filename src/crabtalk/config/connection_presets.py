"""The hosts and variables of common services, for `crabtalk connect`."""

from typing import NamedTuple


class Preset(NamedTuple):
    """What a connection to one service needs."""

    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    """The names under which programs look for the one token."""
    token_page: str


PRESETS = {
    "github": Preset(
        ("api.github.com", "github.com", "uploads.github.com"),
        ("GH_TOKEN", "GITHUB_TOKEN"),
        "https://github.com/settings/personal-access-tokens",
    ),
    "gitlab": Preset(
        ("gitlab.com",),
        ("GITLAB_TOKEN",),
        "https://gitlab.com/-/user_settings/personal_access_tokens",
    ),
    "huggingface": Preset(
        ("huggingface.co", "router.huggingface.co"),
        ("HF_TOKEN",),
        "https://huggingface.co/settings/tokens",
    ),
    "linear": Preset(
        ("api.linear.app",), ("LINEAR_API_KEY",), "https://linear.app/settings/account/security"
    ),
    "notion": Preset(
        ("api.notion.com",),
        ("NOTION_TOKEN", "NOTION_API_KEY"),
        "https://www.notion.so/profile/integrations",
    ),
    "todoist": Preset(
        ("api.todoist.com",),
        ("TODOIST_API_TOKEN", "TODOIST_API_KEY"),
        "https://app.todoist.com/app/settings/integrations/developer",
    ),
    "cloudflare": Preset(
        ("api.cloudflare.com",),
        ("CLOUDFLARE_API_TOKEN",),
        "https://dash.cloudflare.com/profile/api-tokens",
    ),
}


def command_to_connect(variable: str, fallback_name: str) -> str:
    """What the user can run so that commands get this variable."""
    for name, preset in PRESETS.items():
        if variable in preset.variables:
            return f"crabtalk connect {name}"
    return f"crabtalk connect {fallback_name} --env {variable} --host HOST"
