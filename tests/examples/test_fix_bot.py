"""The fix bot as a server process, with Claude Code, a browser and a bare git remote."""

import shutil
import subprocess

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

import turnkit as tk
from tests.contract.rig import processes_with
from turnkit.testing import Ask, Edit, Read, Say, Shell

MARKUP = '<img src=x onerror="document.title=1"><b>Off by one</b>\n\ndata: {}'
PUSH = "git push origin HEAD && echo pushed >> ../pushes  # <i>now</i>"
LOGIN = {"Authorization": aiohttp.encode_basic_auth("ada", "sesame")}
PATIENCE = 60_000


def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True).strip()


@pytest.fixture
def remote(repo):
    git("-C", repo, "add", ".")
    git("-C", repo, "-c", "user.name=Ada", "-c", "user.email=ada@localhost", "commit", "-m", "Add")
    git("clone", "-q", "--bare", repo, remote := repo.with_name("remote.git"))
    return remote


@pytest.fixture
def app(deploy, model, remote, tmp_path):
    env = model.env("claude", home := tmp_path / "home")
    (home / ".gitconfig").write_text("[user]\nname = Bot\nemail = bot@localhost\n")
    return deploy("fix_bot", **env, REMOTE=str(remote), PASSWORD="sesame")


@pytest.fixture
async def page():
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    async with async_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = await playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = await browser.new_page(http_credentials={"username": "ada", "password": "sesame"})
        page.set_default_timeout(PATIENCE)
        yield page
        await browser.close()


async def test_a_push_that_is_approved_after_a_redeploy_happens_once(
    app, page, http, model, remote, tmp_path
):
    model.play(
        [Say(MARKUP, chunk=8), Read("app.py")],
        Ask("May I?", "Yes", "No"),
        Edit("app.py", "41", "42"),
        Shell("git commit -am Fix"),
        Shell(PUSH),
        "It is pushed.",
    )
    await page.goto(app.url)
    await page.get_by_label("Bug").fill("The answer is wrong.")
    await page.get_by_role("button", name="Fix").click()
    await page.get_by_role("heading", name="waiting").wait_for()
    assert await page.get_by_text("asks:").text_content() == f"asks: {PUSH}"

    await app.stop()
    assert processes_with(f"HOME={tmp_path / 'home'}") == {}
    app.start()

    async with tk.Tapes(f"sqlite:///{tmp_path}/tapes.db") as tapes:
        [request] = await tapes.pending()
    approval, allow = f"/approvals/{request.id}", {"json": {"allow": True}}

    async def status(method, path, **options):
        async with http.request(method, app.url + path, **options) as response:
            return response.status

    for headers in {}, {"Authorization": aiohttp.encode_basic_auth("ada", "sésame!")}:
        assert await status("POST", approval, **allow, headers=headers) == 401
        assert await status("POST", "/fixes", json={"bug": "Any."}, headers=headers) == 401
        assert await status("GET", f"/fixes/{request.turn_id}", headers=headers) == 401
    # Another site's form would carry the browser's login, but cannot send JSON's media type.
    assert await status("POST", approval, data='{"allow": true}', headers=LOGIN) == 422
    assert await status("GET", "/fixes/unknown", headers=LOGIN) == 400
    assert git("-C", remote, "log", "--format=%s") == "Add"

    await page.get_by_role("button", name="Allow").click()
    await page.get_by_role("heading", name="completed").wait_for()
    assert await status("POST", approval, **allow, headers=LOGIN) == 400
    assert git("-C", remote, "show", "HEAD:app.py") == "ANSWER = 42"
    assert (tmp_path / "pushes").read_text() == "pushed\n"

    for _ in "as it streamed", "from the tape":
        await page.get_by_role("heading", name="completed").wait_for()
        assert await page.locator("#log p").all_text_contents() == [MARKUP, "It is pushed."]
        assert await page.locator("#log div").all_text_contents() == ["allow, by ada"]
        await expect(page.locator("#log :is(img, b, i)")).to_have_count(0)
        await page.reload()
