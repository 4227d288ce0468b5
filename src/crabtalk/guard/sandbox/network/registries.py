"""Tell a package registry from the rest of the internet. Installing a package is not reading."""

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from crabtalk.guard.hosts import Address

if TYPE_CHECKING:
    from crabtalk.guard.sandbox.package_settings import PackageManager

PUBLIC_REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "repo.anaconda.com"),
    *("registry.npmjs.org", "registry.yarnpkg.com", "index.crates.io", "static.crates.io"),
    *("proxy.golang.org", "sum.golang.org", "repo.maven.apache.org", "repo1.maven.org"),
    *("plugins.gradle.org", "rubygems.org", "index.rubygems.org", "api.nuget.org"),
)
CODE_FORGES = ("github.com", "*.github.com", "*.githubusercontent.com", "gitlab.com")
"""These serve anybody's pages, even if the user's settings name a registry there."""


def is_registry_host(address: Address, managers: Iterable["PackageManager"]) -> bool:
    """For a tunnel, of which only the host is known."""
    is_in_settings = any(address in manager.hosts for manager in managers)
    if is_in_settings and not address.is_listed(CODE_FORGES):
        return True
    return address.is_listed(PUBLIC_REGISTRIES)


def is_registry_url(url: str, managers: Iterable["PackageManager"]) -> bool:
    """For a request through a connection. Its host may serve issues and wikis as well."""
    if "/.." in url or "%2e" in url.lower():
        return False
    registries = (registry for manager in managers for registry in manager.urls)
    return any(_is_below(url, registry) for registry in registries)


def _is_below(url: str, registry: str) -> bool:
    try:
        is_same_host = Address.of_url(url).canonical == Address.of_url(registry).canonical
    except ValueError:
        return False
    # A Python index keeps its files beside its `simple` folder.
    folder = urlsplit(registry).path.rstrip("/").removesuffix("/simple")
    return is_same_host and urlsplit(url).path.startswith(f"{folder}/")
