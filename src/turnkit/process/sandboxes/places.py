"""Where the system and the toolchains are, and what in a workspace runs later."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

MAX_GIT_FILE = 1024 * 1024
"""The bytes that are read of one of git's own files."""

SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /home/linuxbrew/.linuxbrew
    /sys/devices/system/cpu /sys/fs/cgroup
""".split()  # noqa: SIM905
CACHES = (".cache", ".npm")
"""The folders in the home folder that tools expect to write to."""

_IN_HOME = """
    .pyenv .nvm .volta .asdf .rbenv .sdkman .rustup .cargo/registry .bun/bin go/pkg/mod
    .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs .local/share/mise/installs
    .local/share/fnm
"""
_VARIABLES = """
    PYENV_ROOT NVM_DIR VOLTA_HOME RUSTUP_HOME GOROOT GOMODCACHE JAVA_HOME DOTNET_ROOT
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
"""
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_RESERVED = ".git .claude .codex .opencode .mcp.json opencode.json opencode.jsonc .turnkit"
_KEPT_AS_FOUND = """
    .agents .cursor .vscode .idea .devcontainer .husky .githooks .gitmodules .envrc
    .pre-commit-config.yaml
"""
_IN_GIT = ("hooks", "config", "config.worktree", "modules", "worktrees")


def toolchains(home: str, env: Mapping[str, str]) -> Iterator[str]:
    """Not the whole parent of a `bin`, which may be a project or hold a registry's token."""
    yield from (os.path.join(home, name) for name in _IN_HOME.split())
    yield from filter(os.path.isabs, (env.get(name, "") for name in _VARIABLES.split()))
    python = (os.path.dirname(sys.executable), os.path.join(sys.base_prefix, "bin"))
    for folder in filter(os.path.isabs, (*env.get("PATH", "").split(os.pathsep), *python)):
        yield folder
        parent, name = os.path.split(folder.rstrip("/"))
        if name == "bin":
            yield from (os.path.join(parent, each) for each in _BESIDE_BIN)
        elif name == ".bin" and os.path.basename(parent) == "node_modules":
            yield parent


def package(program: str) -> Iterator[str]:
    yield program
    before, modules, _ = os.path.realpath(program).partition("/node_modules/")
    if modules:
        yield before + modules


def system_secrets() -> Iterator[str]:
    """Root owns these, and so could read them even with no capabilities."""
    yield from ("/etc/ssh", "/etc/ssl/private")
    with os.scandir("/etc") as entries:
        for entry in entries:
            if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                yield entry.path


def own_code() -> tuple[str, ...]:
    """The next sandbox is set up by this code, which runs outside it."""
    return (sys.prefix, sys.base_prefix, __file__.rsplit("/", 3)[0])


def own_data(workspace: str) -> Iterator[str]:
    """turnkit's config, default store and records of processes."""
    from platformdirs import user_config_dir, user_data_dir, user_state_dir

    yield from (find("turnkit") for find in (user_config_dir, user_data_dir, user_state_dir))
    if os.path.isdir(project := os.path.join(workspace, ".turnkit")) and os.listdir(project):
        yield project
    if config := os.environ.get("TURNKIT_CONFIG"):
        yield os.path.abspath(config)


def reserved(workspace: str) -> Iterator[str]:
    """What git, an agent or turnkit would obey, and so must not even be created."""
    yield from (os.path.join(workspace, name) for name in _RESERVED.split())
    git = os.path.join(workspace, ".git")
    if not os.path.isfile(git) and not os.path.exists(os.path.join(git, "HEAD")):
        yield os.path.join(workspace, "HEAD")  # It would make the folder a bare repository.


def git_excludes(workspace: str, home: str) -> dict[str, bytes]:
    """A copy of git's own list, with the user's, which is out of reach, and the placeholders."""
    git = next(main_repository(workspace), os.path.join(workspace, ".git"))
    file = os.path.join(git, "info/exclude")
    if not os.path.isfile(file) or os.path.realpath(file) != file:
        return {}
    named = _values(os.path.join(home, ".gitconfig"), "excludesfile") or ["~/.config/git/ignore"]
    users = _text(os.path.join(home, named[-1].removeprefix("~/")))
    names = (f"/{name}" for name in _RESERVED.split() if ".json" in name)
    return {file: os.fsencode("\n".join([users, _text(file), *names, ""]))}


def runs_later(folder: str) -> Iterator[str]:
    """The settings and hooks that are in `folder` now."""
    git = os.path.join(folder, ".git")
    names = [*_RESERVED.split(), *_KEPT_AS_FOUND.split()]
    names += _values(os.path.join(git, "config"), "hookspath")
    names += (os.path.join(git, name) for name in _values(os.path.join(git, "config"), "path"))
    for module in _values(os.path.join(folder, ".gitmodules"), "path"):
        link = os.path.join(folder, module, ".git")
        names.append(link if os.path.lexists(link) else module)
    paths = [os.path.normpath(os.path.join(folder, name)) for name in names]
    if os.path.basename(folder) == ".git":
        paths = [os.path.join(folder, name) for name in _IN_GIT]
        yield paths[0]
    yield from filter(os.path.lexists, paths)


def main_repository(workspace: str) -> Iterator[str]:
    """The git folder of a linked work tree, if that folder agrees that the tree is its own."""
    link = os.path.join(workspace, ".git")
    own = os.path.join(workspace, _text(link).removeprefix("gitdir:").strip())
    back = os.path.join(own, _text(os.path.join(own, "gitdir")).strip())
    common, worktrees, _ = os.path.realpath(own).rpartition("/worktrees/")
    if worktrees and os.path.realpath(back) == link:
        yield common


def _values(file: str, key: str) -> list[str]:
    return re.findall(rf'(?im)^[ \t]*{key}[ \t]*=[ \t]*"?([^"\0\r\n]*[^"\0\s])', _text(file))


def _text(file: str) -> str:
    if os.path.isfile(file):
        with suppress(OSError), open(file, "rb") as opened:
            return os.fsdecode(opened.read(MAX_GIT_FILE))
    return ""
