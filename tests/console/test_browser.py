"""The console as a person uses it, in Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from starlette.requests import Request
from starlette.responses import HTMLResponse

import turnkit as tk
from tests.a2a.rig import listening
from tests.console.rig import PHONE, TOKEN
from turnkit.app.console import Schedule
from turnkit.app.console.rows import MAX_SHOWN
from turnkit.tape import records as r
from turnkit.testing import Edit, Hang, Say, Shell, Use

pytestmark = pytest.mark.asyncio(loop_scope="module")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def obey(request):
    """Runs the prompt as a command, and repeats the result."""
    return f"Got: {request.results[-1]}" if request.step else Shell(request.prompt)


async def test_the_link_signs_in_and_leaves_the_token_nowhere(rig):
    page, urls = await rig.page(), []
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    await page.goto(f"{rig.url}/#token=wrong")
    await expect(page.get_by_role("status")).to_contain_text("not this server's token")
    response = await page.goto(rig.url)
    assert "default-src 'none'" in response.headers["content-security-policy"]
    await page.goto(rig.console.link(rig.url))
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()

    assert page.url == f"{rig.url}/"
    assert all(url.startswith(rig.url) and "token" not in url for url in urls)
    state = await page.context.storage_state()
    [cookie] = state["cookies"]
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert TOKEN not in str(state)

    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await page.context.cookies() == []
    await page.get_by_label("Token").fill(f" {TOKEN} ")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()


async def test_another_local_port_gets_the_cookie_and_can_do_nothing_with_it(rig):
    cookies = {}

    async def neighbour(scope, receive, send):
        if scope["type"] == "http":
            cookies.update(Request(scope).cookies)
            await HTMLResponse("<p>A dev server")(scope, receive, send)

    page, start = await rig.visit(), f"{rig.url}/console/api/start"
    body = '{"agent": "coder", "prompt": "Hi"}'
    async with listening(neighbour) as url:
        await page.goto(f"{url}/console/api/")
        assert cookies
        assert await page.evaluate("localStorage.length") == 0
        options = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": body}
        await page.evaluate("(given) => fetch(...given).catch(() => null)", [start, options])
    assert (await page.request.post(start, data=body)).status == 401
    assert await rig.tapes.list() == []


async def test_an_edit_is_approved_after_a_restart_and_the_turn_finishes(rig):
    rig.model.play(Edit("app.py", "41", "42"), "It is **42** now.")
    page = await rig.visit("new")
    await page.get_by_label("Prompt").fill("Fix the answer.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".request .added")).to_contain_text("42")
    await expect(page).to_have_title("(1) turnkit")
    await page.get_by_label("Prompt").fill("half a thought")

    await rig.stop_serving()
    await expect(page.locator(".offline")).to_be_visible()
    [tape] = await rig.tapes.list()
    await rig.tapes.append(tape.name, r.Noted(tk.Notice("news", "Written while it was down.")))
    await rig.serve()
    await expect(page.get_by_text("Written while it was down.")).to_be_visible()
    await expect(page.locator(".offline")).to_be_hidden()

    await button(page, "Allow").click()
    await expect(page.locator(".said strong")).to_have_text("42")
    await expect(page.locator("header.top")).to_contain_text(
        re.compile(r"completed.*220 tokens, ~\$")
    )
    await expect(page.locator(".prompt")).to_have_text(["Fix the answer."])
    await expect(page.get_by_label("Prompt")).to_have_value("half a thought")
    assert (rig.folder / "app.py").read_text() == "ANSWER = 42\n"


async def test_the_inbox_is_worked_through_by_keyboard(rig):
    rig.model.play(otherwise=obey)
    for name in ("one", "two", "three"):
        await rig.run(f"touch {name}", name)
    page = await rig.visit()
    cards = page.locator(".request")
    await expect(cards).to_have_count(3)
    await page.keyboard.type("jjdNot today")
    await page.keyboard.press("Enter")
    await expect(cards.locator(".command")).to_have_text(["touch one", "touch three"])
    await expect(button(cards.last, "Allow")).to_be_enabled()
    await page.keyboard.press("a")
    await expect(cards.locator(".command")).to_have_text(["touch one"])

    await page.keyboard.type("gt")
    await expect(page.locator(".row .badge.good")).to_have_count(2)
    await page.keyboard.type("/today")
    await page.locator(".match", has_text="denied by console").press("Enter")
    await expect(page.locator(".target")).to_contain_text("Denied by console: Not today")
    assert [(rig.folder / name).exists() for name in ("one", "two", "three")] == [0, 0, 1]


async def test_a_question_is_answered_on_a_phone_where_nothing_overflows(rig):
    question = Use("ask", question=f"Which? {'x' * 300}", options=["Red", "Blue"])
    rig.model.play(question, lambda request: f"Chose {request.results[-1]} {'y' * 300}")
    await rig.run("z" * 300, "w" * 300)
    page = await rig.visit(color_scheme="dark", **PHONE)
    await button(page, "Answer").tap()
    await expect(page.get_by_role("status")).to_contain_text("Answer each question")
    await page.get_by_label("Blue").check()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390
    await button(page, "Answer").tap()
    await page.get_by_role("link", name="Tapes").tap()
    await page.locator("a.row").tap()
    await expect(page.locator(".said").first).to_contain_text("Chose Blue")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390
    await expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")


async def test_a_live_turn_is_steered_and_stopped_and_its_tape_goes_on(rig):
    rig.model.play(Use("hold"), [Say("Going **left**"), Hang()], Shell("touch x"))
    turn = await rig.agents["coder"].start("Walk.", "walk")
    page = await rig.visit("tape?name=walk")
    await expect(page.locator(".call .badge")).to_have_text("running")
    await page.get_by_label("Prompt").fill("Turn left.")
    await button(page, "Steer").click()
    await expect(page.locator(".queued")).to_contain_text("Turn left.")
    rig.go.set()
    await expect(page.locator(".draft strong")).to_have_text("left")
    await expect(page.locator(".prompt")).to_have_text(["Walk.", "Turn left."])
    assert rig.model.requests[-1].prompt == "Turn left."
    await button(page, "Stop").click()
    assert (await turn.result()).status == "interrupted"

    await page.get_by_label("Prompt").fill("Again.")
    await button(page, "Send").click()
    await button(page, "Cancel turn").click()
    await expect(page.locator(".turn > footer .badge")).to_have_text(["interrupted", "cancelled"])
    await expect(page.locator(".request")).to_have_count(0)


async def test_a_delegate_is_shown_inside_its_call_with_its_request(rig):
    await rig.add("lead", tools=[rig.agents["coder"].agent.as_tool("code", "Codes.")])
    lead = [Use("code", prompt="touch made"), "All done."]
    rig.model.play(otherwise=lambda q: lead[q.step] if q.prompt == "Lead." else obey(q))
    await rig.run("Lead.", "team", "lead")
    page = await rig.visit("tape?name=team")
    nested = page.locator(".call .nested")
    await expect(nested.locator(".request .command")).to_have_text("touch made")
    await button(nested, "Allow").click()
    await expect(nested.locator("footer .badge")).to_have_text("completed")
    await expect(page.get_by_text("All done.")).to_be_visible()
    await expect(page.locator("header.top")).to_contain_text("440 tokens")
    assert (rig.folder / "made").exists()


async def test_text_stays_text_and_hidden_characters_are_shown(rig):
    tag = f'<img src="{rig.url}/console/leak" onerror="document.title=1"><b>bold</b>'
    links = f"![a]({rig.url}/console/leak) [b](javascript:alert(1)) [c](#token=x) [d]({rig.url}/d)"
    command = f"touch a\u202eb\u200bc\u00a0d\U000e0041\r '{tag}'"
    rig.model.play([f"{tag}\n\n{links}\n\n{'>' * 500} deep", Shell(command)])
    await rig.run(tag, tag)
    page, urls = await rig.visit("tapes"), []
    page.on("request", lambda request: urls.append(request.url))
    await expect(page.locator(".title")).to_have_text(tag)
    await page.locator("a.row").click()
    await expect(page.locator(".said").first).to_contain_text(tag)
    codes = ["U+202E", "U+200B", "U+00A0", "U+E0041", "U+000D"]
    await expect(page.locator(".request .command .unseen")).to_have_text(codes)
    await expect(page.locator(".caution")).to_be_visible()
    await expect(page.locator(".said a")).to_have_text(["d"])
    assert await page.locator("img, b:text-is('bold')").count() == 0
    assert not [url for url in urls if "leak" in url]


async def test_a_long_command_is_allowed_only_once_all_of_it_is_shown(rig):
    rig.model.play(Shell(f"echo {'a' * MAX_SHOWN}; touch tail"), "Done.")
    await rig.run("Go.")
    page = await rig.visit()
    await expect(button(page, "Show all to allow")).to_be_visible()
    await expect(button(page, "Allow")).to_have_count(0)
    await button(page, "Show all to allow").click()
    await expect(page.locator(".command")).to_contain_text("touch tail")
    await expect(button(page, "Allow")).to_be_enabled()


async def test_a_long_tape_is_shown_through_a_window(rig):
    await rig.fill("long", 1000)
    page = await rig.visit("tape?name=long")
    calls = page.locator(".call summary code")
    await expect(calls.last).to_have_text("echo step999")
    await expect(calls.last).to_be_in_viewport()
    for first in range(920, 759, -40):
        await button(page, "Earlier").click()
        await expect(calls.first).to_have_text(f"echo step{first}")
    assert await calls.count() == 200
    await button(page, "Jump to the end").click()
    await expect(page.get_by_text("echo step999")).to_be_in_viewport()

    await page.goto(f"{rig.url}/#/tapes?query=step500")
    await page.locator(".match").click()
    await expect(page.locator(".target")).to_be_in_viewport()
    await expect(page.locator(".target")).to_contain_text("step500")
    await button(page, "Later").click()
    await expect(page.get_by_text("echo step540")).to_be_attached()


async def test_a_full_inbox_is_paged_and_filtered(rig):
    await rig.crowd(45)
    page = await rig.visit()
    await button(page, "Allow").first.hover()
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator(".pager")).to_contain_text("of 44")
    await button(page, "Allow").first.click(trial=True)
    await page.mouse.down(click_count=2)  # The second half of a slow double click.
    await page.mouse.up(click_count=2)
    await button(page, "Newest").click()
    await expect(page.locator(".request")).to_have_count(4)
    await page.get_by_label("Filter requests").fill("DEPLOY job37.")
    await expect(page.locator(".command")).to_have_text(["deploy job37."])
    [request] = await rig.tapes.pending("job37")
    await rig.tapes.decide(request.id, tk.Deny(), by="someone else")
    await expect(page.get_by_text("No request matches")).to_be_visible()
    await expect(page).to_have_title("(43) turnkit")


async def test_schedules_usage_and_processes(rig):
    rig.model.play("Ran.", usage=tk.Usage(2_000_000, 100_000))
    tick = datetime.now(UTC) + timedelta(hours=5)
    rig.schedules.append(Schedule("nightly", "0 3 * * *", "UTC", "coder", tick))
    await rig.processes.start("web", "echo up; sleep 600", ready="up", cwd=rig.folder)
    page = await rig.visit("schedules")
    await expect(page.locator(".row")).to_contain_text("in 5h")
    await button(page, "Run now").click()
    await expect(page.locator("header.top .badge")).to_have_text("completed")

    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator("tbody td")).to_have_text(["coder", "2M", "0", "100K", "~$3.50"])
    await expect(page.get_by_role("img", name="coder $3.50")).to_be_visible()

    await page.get_by_role("link", name="Processes").click()
    web = page.locator(".rows > *", has_text=str(rig.folder))
    await web.get_by_text("Log", exact=True).click()
    await button(web, "Restart").click()
    await expect(web.locator(".output")).to_have_text("up up")
    await button(web, "Stop").click()
    await expect(web).to_have_count(0)
    assert await rig.processes.list(cwd=rig.folder) == []
