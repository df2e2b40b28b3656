"""What Claude Code needs of a sandbox."""

import os
from collections.abc import Mapping

from turnkit.process.sandboxes import Api, Needs, State
from turnkit.runtime.drivers.claude import account

_KEYS = {
    "ANTHROPIC_AUTH_TOKEN": "Authorization",
    "ANTHROPIC_API_KEY": "x-api-key",
    "CLAUDE_CODE_OAUTH_TOKEN": "Authorization",
}
# It runs what is in the first two, so each sandbox starts with none of them.
_FRESH = "shell-snapshots session-env sessions backups debug todos tasks plans file-history *.lock"


def needs(env: Mapping[str, str]) -> Needs:
    env = account.effective_environment(env)
    url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    apis = [Api(url, env[name], header) for name, header in _KEYS.items() if env.get(name)]
    folder = account.folder(env)
    return Needs(
        state=(State(folder, kept=("projects",), fresh=tuple(_FRESH.split())),),
        copies=(
            os.path.join(folder, "settings.json"),
            os.path.join(account.folder(env, ""), ".claude.json"),
        ),
        apis=tuple(apis or [Api(url)]),
        env={"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    )
