"""The user's settings for pip, uv, npm, cargo, Go and Maven, without their credentials."""

import configparser
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from crabllm.text import decode
from crabtalk.guard.hosts import Address

MARK = "Copied from your own settings by crabtalk, without credentials."
URL = re.compile(r"https?://[^\s,|\"'<>]+")
USER_IN_URL = re.compile(r"(?<=://)(?![^/\s@]*\$\{)[^/\s]*@")
"""One that names a variable is kept, since that may hold a connection's placeholder."""
REGISTRY_VARIABLE = re.compile(
    r"PIP_(EXTRA_)?INDEX_URL|UV_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX)|GOPROXY|GOSUMDB"
    r"|(npm_config_registry|NPM_CONFIG_REGISTRY)|CARGO_REGISTRIES_\w+_INDEX"
)
PIP_KEYS = re.compile(
    r"(extra-)?index-url|find-links|trusted-host|no-index|timeout|retries|pre|require-virtualenv"
    r"|(only|no|prefer)-binary|disable-pip-version-check"
)
UV_KEYS = re.compile(
    r"index|(extra-)?index-url|index-strategy|find-links|no-index|allow-insecure-host|native-tls"
    r"|exclude-newer|python-(preference|downloads|install-mirror)|pip"
)
NPM_KEYS = re.compile(
    r"(@[\w.-]+:)?registry|strict-ssl|ignore-scripts|save-(exact|prefix)|legacy-peer-deps|audit"
    r"|fund|update-notifier|engine-strict|package-lock|before|min-release-age|fetch-[\w-]+"
)
NPM_TOKEN_BY_VARIABLE = re.compile(r"//\S+:_authToken\s*=\s*\$\{\w+\}")
NPM_SYSTEM_FILES = (
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/opt/homebrew/etc/npmrc",
)
"""Not the one beside whichever `node` is on the PATH, since a command may be able to write that."""
CARGO_TABLES = ("source", "registries", "registry", "net", "alias", "profile")
GO_KEYS = re.compile(r"GO(PROXY|SUMDB|PRIVATE|NOPROXY|NOSUMDB|INSECURE|FLAGS|TOOLCHAIN)")
MAVEN_ELEMENTS = ("mirrors", "profiles", "activeProfiles", "pluginGroups", "offline")
CREDENTIAL_KEY = re.compile(r"token|password|secret|credential", re.IGNORECASE)
PYPI, PYPI_FILES = "https://pypi.org", "https://files.pythonhosted.org"
MAX_FILE_BYTES = 1 << 20


@dataclass
class PackageManager:
    """What one package manager's settings say."""

    name: str
    file_name: str
    """Where it looks for its settings, in the sandbox's home."""
    text: str | None = None
    """None if the user has no such settings."""
    urls: list[str] = field(default_factory=list)
    proxy: str = ""
    certificates: str = ""
    """The path of a file of certificate authorities."""

    @property
    def hosts(self) -> list[Address]:
        urls = [*self.urls]
        if any(url.startswith(f"{PYPI}/") or url == PYPI for url in urls):
            urls.append(PYPI_FILES)
        hosts = []
        for url in urls:
            with suppress(ValueError):
                hosts.append(Address.of_url(url).canonical)
        return list(dict.fromkeys(hosts))


def read_package_managers(environ: Mapping[str, str]) -> list[PackageManager]:
    """One whose file cannot be parsed is left out, as it would not run for the user either."""
    user = Path(environ.get("HOME") or Path.home())
    readers: list[Callable[[Path, Mapping[str, str]], PackageManager]]
    readers = [_pip, _uv, _npm, _cargo, _go, _maven]
    managers = []
    for read in readers:
        with suppress(ValueError, TypeError, configparser.Error, ElementTree.ParseError):
            managers.append(read(user, environ))
    return managers


def registry_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """If one were withheld for its password, packages would come from the public registry."""
    return {
        name: USER_IN_URL.sub("", value)
        for name, value in environ.items()
        if REGISTRY_VARIABLE.fullmatch(name)
    }


def _pip(user: Path, environ: Mapping[str, str]) -> PackageManager:
    files = [
        *(Path(folder, "pip/pip.conf") for folder in _system_config_folders(environ)),
        Path("/Library/Application Support/pip/pip.conf"),
        Path("/etc/pip.conf"),
        user / ".pip/pip.conf",
        user / "Library/Application Support/pip/pip.conf",
        _config_folder(user, environ) / "pip/pip.conf",
        Path(environ.get("PIP_CONFIG_FILE", "")),
    ]
    parser = configparser.RawConfigParser(strict=False)
    for path in files:
        parser.read_string(_read(path))
    lines, values = [], {}
    for section in parser.sections():
        lines.append(f"[{section}]")
        for written, value in parser.items(section):
            key = written.replace("_", "-")
            values[key] = value
            if PIP_KEYS.fullmatch(key):
                lines.append(f"{key} = {' '.join(value.split())}")
    index = environ.get("PIP_INDEX_URL") or values.get("index-url", PYPI)
    more = [environ.get("PIP_EXTRA_INDEX_URL", ""), values.get("extra-index-url", "")]
    return PackageManager(
        "pip",
        ".config/pip/pip.conf",
        _marked(lines),
        _urls([index, *more, values.get("find-links", "")]),
        environ.get("PIP_PROXY") or values.get("proxy", ""),
        values.get("cert", ""),
    )


def _uv(user: Path, environ: Mapping[str, str]) -> PackageManager:
    path = Path(environ.get("UV_CONFIG_FILE") or _config_folder(user, environ) / "uv/uv.toml")
    table = tomllib.loads(_read(path))
    kept = {key: value for key, value in table.items() if UV_KEYS.fullmatch(key)}
    text = _toml(kept)
    variables = {k: v for k, v in registry_variables(environ).items() if k.startswith("UV_")}
    urls = _urls([text or "", *variables.values()])
    replaces_pypi = {"UV_INDEX_URL", "UV_DEFAULT_INDEX"} & variables.keys()
    if not (replaces_pypi or re.search(r"^(index-url =|default = true)", text or "", re.MULTILINE)):
        urls.append(PYPI)
    proxy = table.get("https-proxy") or table.get("http-proxy", "")
    return PackageManager("uv", ".config/uv/uv.toml", text, urls, str(proxy))


def _npm(user: Path, environ: Mapping[str, str]) -> PackageManager:
    variables = {
        name.lower().removeprefix("npm_config_").replace("_", "-"): value
        for name, value in environ.items()
        if name.lower().startswith("npm_config_")
    }
    system_files = [variables["globalconfig"]] if "globalconfig" in variables else NPM_SYSTEM_FILES
    files = [*system_files, variables.get("userconfig") or user / ".npmrc"]
    text = "\n".join(_read(Path(file)) for file in files)
    values = _assignments(text)
    lines = [f"{key}={value}" for key, value in values.items() if NPM_KEYS.fullmatch(key)]
    lines += filter(NPM_TOKEN_BY_VARIABLE.fullmatch, map(str.strip, text.splitlines()))
    values = {"registry": "https://registry.npmjs.org"} | values | variables
    proxies = [values.get(key, "").strip('"') for key in ("https-proxy", "proxy")]
    return PackageManager(
        "npm",
        ".npmrc",
        _marked(lines),
        _urls(value for key, value in values.items() if key.endswith("registry")),
        next((proxy for proxy in proxies if proxy not in ("", "null", "false")), ""),
        values.get("cafile", "").strip('"'),
    )


def _cargo(user: Path, environ: Mapping[str, str]) -> PackageManager:
    folder = Path(environ.get("CARGO_HOME") or user / ".cargo")
    table = tomllib.loads(_read(folder / "config") or _read(folder / "config.toml"))
    text = _toml({key: table[key] for key in CARGO_TABLES if key in table})
    variables = [v for k, v in registry_variables(environ).items() if k.startswith("CARGO_")]
    urls = _urls([text or "", *variables])
    if "replace-with" not in dict(table.get("source", {})).get("crates-io", {}):
        urls += ["https://index.crates.io", "https://static.crates.io"]
    http = dict(table.get("http", {}))
    proxy = environ.get("CARGO_HTTP_PROXY") or str(http.get("proxy", ""))
    return PackageManager(
        "cargo", ".cargo/config.toml", text, urls, proxy, str(http.get("cainfo", ""))
    )


def _go(user: Path, environ: Mapping[str, str]) -> PackageManager:
    text = _read(Path(environ.get("GOENV") or _config_folder(user, environ) / "go/env"))
    values = _assignments(text or _read(user / "Library/Application Support/go/env"))
    lines = [f"{key}={value}" for key, value in values.items() if GO_KEYS.fullmatch(key)]
    values |= environ
    urls = _urls([values.get("GOPROXY") or "https://proxy.golang.org"])
    urls += _urls([values.get("GOSUMDB") or "https://sum.golang.org"])
    return PackageManager("Go", ".config/go/env", _marked(lines), urls)


def _maven(user: Path, environ: Mapping[str, str]) -> PackageManager:
    central = ["https://repo.maven.apache.org"]
    manager = PackageManager("Maven", ".m2/settings.xml", urls=central)
    text = _read(user / ".m2/settings.xml")
    if not text:
        return manager
    root = ElementTree.fromstring(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    for proxy in root.findall("proxies/proxy"):
        if proxy.findtext("active", "true").strip() == "true" and not manager.proxy:
            parts = {child.tag: (child.text or "").strip() for child in proxy}
            login = f"{parts['username']}:{parts.get('password')}@" if "username" in parts else ""
            manager.proxy = f"http://{login}{parts.get('host')}:{parts.get('port', 8080)}"
    for profile in root.findall("profiles/profile"):
        # Passphrases and tokens are often kept in these.
        profile[:] = [child for child in profile if child.tag != "properties"]
    kept = ElementTree.Element("settings")
    kept.extend(child for child in root if child.tag in MAVEN_ELEMENTS)
    manager.text = USER_IN_URL.sub("", f"<!-- {MARK} -->\n{ElementTree.tostring(kept, 'unicode')}")
    mirrored = {(of.text or "").strip() for of in kept.iter("mirrorOf")}
    manager.urls = _urls(url.text or "" for url in kept.iter("url"))
    if not mirrored & {"*", "central", "external:*"}:
        manager.urls += central
    return manager


def _config_folder(user: Path, environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or user / ".config")


def _system_config_folders(environ: Mapping[str, str]) -> list[str]:
    return (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")


def _read(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return decode(file.read(MAX_FILE_BYTES))
    return ""


def _assignments(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def _urls(texts: Iterable[str]) -> list[str]:
    return URL.findall(" ".join(texts))


def _marked(lines: list[str]) -> str | None:
    return USER_IN_URL.sub("", "\n".join([f"# {MARK}", *lines, ""])) if lines else None


def _toml(table: dict[str, Any]) -> str | None:
    if not table:
        return None
    import tomlkit

    return _marked([tomlkit.dumps(_without_credentials(table))])


def _without_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_credentials, value))
    if isinstance(value, dict):
        kept = (key for key in value if not CREDENTIAL_KEY.search(key))
        return {key: _without_credentials(value[key]) for key in kept}
    return value
