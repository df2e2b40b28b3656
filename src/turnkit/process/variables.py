"""The environment variables that a child may see, and the shell that runs its lines."""

import os
from collections.abc import Iterable, Mapping

_BASICS = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TZDIR LOCALE_ARCHIVE TMPDIR TMP TEMP
    TERM TERMINFO COLORTERM NO_COLOR
"""
_KEYCHAIN = (
    "DBUS_SESSION_BUS_ADDRESS GNOME_KEYRING_CONTROL SECURITYSESSIONID __CF_USER_TEXT_ENCODING"
)
_TOOLCHAINS = """
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR NVM_BIN FNM_DIR VOLTA_HOME PNPM_HOME
    BUN_INSTALL DENO_DIR CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT GOBIN GOCACHE
    GOMODCACHE JAVA_HOME MAVEN_HOME GRADLE_USER_HOME ANDROID_HOME DOTNET_ROOT GEM_HOME GEM_PATH
    RBENV_ROOT ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR SDKMAN_DIR HOMEBREW_PREFIX DEVELOPER_DIR SDKROOT
    PKG_CONFIG_PATH LD_LIBRARY_PATH NIX_LD NIX_LD_LIBRARY_PATH
"""
_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
_CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA REQUESTS_CA_BUNDLE
    CURL_CA_BUNDLE GIT_SSL_CAINFO GIT_SSL_CAPATH PIP_CERT NIX_SSL_CERT_FILE
"""
_NAMES = frozenset(
    f"{_BASICS} {_KEYCHAIN} {_TOOLCHAINS} {_PROXIES} {_PROXIES.lower()} {_CERTIFICATES}".split()
)
_PREFIXES = ("LC_", "XDG_")


def environment(
    cwd: str,
    *,
    names: Iterable[str] = (),
    prefixes: Iterable[str] = (),
    extra: Mapping[str, str | None] | None = None,
    source: Mapping[str, str] = os.environ,
) -> dict[str, str]:
    """The variables of `source` that any program needs, and those in `names` or `prefixes`.

    `extra` is laid over them, and its `None` removes a variable. `PWD` is always `cwd`.
    """
    allowed, starts = _NAMES.union(names), (*_PREFIXES, *prefixes)
    passed = {name: source[name] for name in source if name in allowed or name.startswith(starts)}
    merged = {**passed, **(extra or {}), "PWD": os.path.abspath(cwd)}
    return {name: value for name, value in merged.items() if value is not None}


def bare_environment() -> dict[str, str]:
    """All that turnkit's own `python -I -S` processes need to start."""
    return {"LC_ALL": "C", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}


def shell_argv(line: str) -> list[str]:
    """The command that runs a shell line: bash where there is one, as the policy reads bash."""
    import shutil

    return [shutil.which("bash") or "/bin/sh", "-c", "--", line]
