"""Install, list and remove packages at a client's request."""

from crabtalk.sdk import Plugin


class PackagesPlugin(Plugin):
    """Answers the requests about packages and the hub."""

    order = 140
    requests = ("install_package", "uninstall_package", "list_packages", "search_hub")
