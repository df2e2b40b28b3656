import os
import ssl
import subprocess
import sys

import pytest
import trustme

import turnkit as tk
from examples.bubblewrap_backend import Bubblewrap
from tests.environment import ROOT
from turnkit.process.sandboxes import Api, Needs, State, readiness
from turnkit.process.sandboxes.denials import Denial
from turnkit.process.sandboxes.nono.backend import Nono
from turnkit.process.sandboxes.planning import address, listed
from turnkit.testing.sandboxes import DECOY, SandboxContract, get, put, python, web


class TestBubblewrap(SandboxContract):
    @pytest.fixture
    def backend(self, monkeypatch):
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT}/.tools/bubblewrap/bin")
        return Bubblewrap()


class TestNono(SandboxContract):
    @pytest.fixture
    def backend(self):
        return Nono()

    async def test_it_is_ready(self):
        assert (await readiness()).detail.startswith("nono enforces files, network, processes")

    async def test_a_key_reaches_a_tls_upstream_that_is_trusted(self, scene):
        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost").configure_cert(tls)
        authority.cert_pem.write_to_path(pem := str(scene.home / "ca.pem"))
        ask = get("http://127.0.0.1:901/v1", "{'Authorization': 'Bearer ' + os.environ['KEY']}")
        with web(tls=tls) as (port, requests):
            needs = Needs(apis=(Api(f"https://localhost:{port}/v1", DECOY),))
            scene.env["KEY"] = DECOY
            await scene.open(needs)
            await scene.cannot(ask)
            scene.env["NODE_EXTRA_CA_CERTS"] = pem
            await scene.open(needs)
            assert await scene.does(ask) == "served\n"
        assert [each.headers["Authorization"] for each in requests] == [f"Bearer {DECOY}"]

    async def test_a_route_leads_to_no_other_port_of_its_host(self, scene):
        with web() as (port, _), web() as (other, requests):
            await scene.open(Needs(apis=(Api(f"http://127.0.0.1:{port}", DECOY),)))
            lines = [f"CONNECT 127.0.0.1:{other}", f"GET http://127.0.0.1:{other}/"]
            await scene.cannot(
                *(
                    python(
                        f"s = create_connection(('127.0.0.1', {door})); "
                        f"s.sendall(b'{line} HTTP/1.1\\r\\n\\r\\n'); assert b' 200' in s.recv(99)"
                    )
                    for line in lines
                    for door in (900, 901)
                )
            )
        assert not requests

    async def test_refusals_name_the_path_or_host(self, scene):
        with web("127.0.0.2") as (port, _):
            await scene.open()
            line = (
                f"cat {scene.decoy} ./absent; touch .git/config; {get(f'http://127.0.0.2:{port}')}"
            )
            _, output = await scene.run(line)
        assert scene.inside.denials(output, str(scene.work)) == [
            Denial("connect", f"127.0.0.2:{port}"),
            Denial("read", str(scene.decoy)),
            Denial("write", str(scene.work / ".git")),
        ]

    async def test_closing_one_sandbox_leaves_anothers_protection(self, scene):
        first = await scene.open()
        await scene.open()
        await first.aclose()
        await scene.cannot("mkdir -p .codex && echo > .codex/config.toml")

    async def test_the_git_profile_commits_but_keeps_hooks_and_config(self, scene):
        (scene.work / ".git/HEAD").unlink()
        subprocess.run(["git", "init", "-q"], cwd=scene.work, check=True)  # noqa: ASYNC221
        put(scene.home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n")
        await scene.open(write=[".git"])
        assert "1 file changed" in await scene.does("echo > a && git add -A && git commit -m a")
        await scene.cannot("echo > .git/hooks/pre-commit", "git config a.b c", "mv .git old")

    @pytest.mark.parametrize("tree", [".", "../linked"])
    @pytest.mark.parametrize("ignores", [".config/git/ignore", ".ignored"])
    async def test_git_status_is_as_it_is_outside(self, scene, tree, ignores):
        (scene.work / ".git/HEAD").unlink()
        line = "git init; git -c user.name=A -c user.email=a@b commit --allow-empty -m a"
        line += "; git worktree add ../linked"
        subprocess.run(line, shell=True, cwd=scene.work, check=True)  # noqa: ASYNC221
        put(scene.home / ignores, "*.swp")
        if ignores == ".ignored":
            put(scene.home / ".gitconfig", "[core]\n\texcludesFile = ~/.ignored\n")
        scene.work = (scene.work / tree).resolve()
        await scene.open()
        assert await scene.does("touch a a.swp; git status --short") == "?? a\n"

    async def test_npm_does_not_look_for_a_newer_self(self, scene):
        await scene.open()
        assert await scene.does("echo $npm_config_update_notifier") == "false\n"

    async def test_calls_that_no_namespace_separates_are_filtered(self, scene):
        await scene.open()
        assert "Errno 38" in (await scene.run(python("socket(AF_VSOCK)")))[1]

    async def test_what_cannot_be_protected_is_refused(self, scene):
        with pytest.raises(tk.SandboxError, match="a folder of its own"):
            await scene.open(Needs(private=(str(scene.work),)))
        with pytest.raises(tk.SandboxError, match="holds the home folder"):
            await scene.open(write=["~"])
        with pytest.raises(tk.SandboxError, match="does not exist"):
            await scene.open(read=["absent"])
        (scene.work / "docs").symlink_to(scene.home)
        with pytest.raises(tk.SandboxError, match="could redirect"):
            await scene.open(read=["docs"])
        (scene.work / ".claude").symlink_to("docs")
        with pytest.raises(tk.SandboxError, match="is a symlink"):
            await scene.open()

    async def test_a_state_folder_in_the_workspace_leaves_and_opens_nothing(self, scene):
        absent, there = scene.work / ".opencode", put(scene.work / ".cli/settings").parent
        (there / "link").symlink_to(scene.decoy)
        await scene.open(Needs(state=(State(str(absent)), State(str(there)))))
        await scene.does("echo > .opencode/plugin && echo > .cli/plugin && cat .cli/settings")
        await scene.cannot(f"cat {scene.decoy}", "echo > .cli/settings")
        await scene.inside.aclose()
        assert not absent.exists()
        assert not (there / "plugin").exists()

    async def test_a_planted_toolchain_link_opens_nothing(self, scene):
        (scene.work / "bin").symlink_to(put(scene.home / "keys/key").parent)
        scene.env["PATH"] += f":{scene.work}/bin"
        await scene.open()
        await scene.cannot("cat bin/key")


def test_readiness_says_why_there_are_no_namespaces():
    code = "import asyncio, turnkit.process.sandboxes as s; print(asyncio.run(s.readiness()))"
    # The limit is that of the new namespace alone.
    line = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "--map-root-user", "sh", "-c", line, "sh", sys.executable, "-c", code]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "ready=False" in said
    assert "user.max_user_namespaces" in said


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("nano", "one of nono"),
        (True, "one of nono"),
        ({"host": []}, "no 'host'"),
        ({"hosts": "example.com"}, "must be a list"),
        ({"hosts": ["https://example.com"]}, "not a host"),
        ({"hosts": ["localhost"]}, "needs its port"),
        ({"ports": [0]}, "not a port"),
        ({"require": ["magic"]}, "cannot require"),
        ({"backend": "docker"}, "SandboxBackend"),
    ],
)
def test_a_wrong_profile_says_why(given, cause):
    with pytest.raises(tk.UsageError, match=cause):
        tk.Sandbox.of(given)


@pytest.mark.parametrize(
    ("url", "reached"),
    [
        ("https://Docs.example/a", True),
        ("http://a.b.wild.example", True),
        ("http://[::1]:3000", True),
        ("https://docs.example:8443", False),
        ("https://notdocs.example", False),
        ("https://wild.example", False),
        ("https://notwild.example", False),
    ],
)
def test_a_host_is_listed_by_its_whole_name_and_port(url, reached):
    assert listed(address(url), ["docs.example", "*.wild.example", "[::1]:3000"]) == reached
