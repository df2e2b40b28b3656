"""Skills: what is listed, what is loaded, and front matter as people save it."""

import pytest

import turnkit as tk
from turnkit.plugins.skills import MAX_SKILL_BYTES, Skills, read_skill
from turnkit.testing import Use

CLEAN = "---\nname: pdf\ndescription: Fill in forms.\n---\n# Steps\nUse the café script.\n"


def write(folder, text=CLEAN, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.fixture
def pdf(tmp_path):
    write(folder := tmp_path / ".agents/skills/pdf")
    write(folder / "references", "Field list.", "forms.md")
    return folder


async def test_a_skill_is_listed_and_then_loaded_with_its_files(build, model, pdf):
    write(pdf, "KEY=1", ".env")
    file = "references/forms.md"
    model.play(Use("load_skill", name="pdf"), Use("load_skill", name="pdf", file=file), "Done.")
    await build(hooks=Skills(), policy=tk.Policy("plan")).agent.run("Go.")
    assert '{"name":"pdf","description":"Fill in forms."}' in model.requests[0].text
    assert "Steps" not in model.requests[0].text
    body, reference = model.requests[-1].results
    assert body.startswith("# Steps\nUse the café script.")
    assert f"{pdf}]" in body
    assert f'["{file}"]' in body
    assert reference == "1\tField list."


async def test_the_first_folder_wins_and_a_folder_may_be_one_skill(build, model, pdf, tmp_path):
    write(tmp_path / "mine", CLEAN.replace("Fill in", "Sign"), "skill.md")
    write(pdf.parent / "manual", "---\ndescription: Deploy.\ndisable-model-invocation: true\n---")
    model.play("Done.")
    await build(hooks=Skills([tmp_path / "mine", pdf.parent])).agent.run("Go.")
    shown = model.requests[0].text
    assert ("Sign" in shown, "Fill in" in shown, "Deploy" in shown) == (True, False, False)


async def test_a_broken_skill_is_reported_and_its_repair_is_seen(build, model, pdf, events):
    file = write(pdf.parent / "draft", "# No front matter")
    model.play(otherwise="Done.")
    agent = build(hooks=Skills()).agent
    await agent.run("Go.", sink=events)
    [notice] = events.of(tk.Notice)
    assert (notice.code, str(file) in notice.text) == ("skill_skipped", True)
    assert "Fill in forms." in model.requests[0].text
    file.write_text("---\ndescription: Drafts.\n---\n")
    await agent.run("Go.")
    assert '{"name":"draft","description":"Drafts."}' in model.requests[-1].text


@pytest.mark.parametrize("file", ["../../../notes.txt", "{}/notes.txt", "link", ".env", "no", "\0"])
async def test_only_the_skills_own_files_are_read(build, model, pdf, tmp_path, file):
    (pdf / "link").symlink_to(write(tmp_path, "private", "notes.txt"))
    write(pdf, "private", ".env")
    model.play(Use("load_skill", name="pdf", file=file.format(tmp_path)), "Done.")
    await build(hooks=Skills()).agent.run("Go.")
    assert model.requests[-1].results == ["The skill has no such file."]


async def test_a_read_rule_holds(build, model, pdf):
    model.play(Use("load_skill", name="pdf", file="references/forms.md"), "Done.")
    policy = tk.Policy(deny=["read(**/forms.md)"])
    assert (await build(hooks=Skills(), policy=policy).agent.run("Go.")).denied


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("---\n", "--- \n\n"),
        CLEAN.replace("name:", "Name:").replace("description:", "DESCRIPTION:"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}"),
        CLEAN.replace("name: pdf\n", ""),
        CLEAN.replace("Fill in forms.", ">\n  Fill in\n  forms.\nmetadata:\n  version: 1.0"),
        CLEAN.replace("Fill in forms.", '"Fill in forms."\nargument-hint: [a] [b]'),
    ],
)
def test_front_matter_as_people_save_it(tmp_path, text):
    skill = read_skill(write(tmp_path / "pdf", text))
    assert (skill.name, skill.description) == ("pdf", "Fill in forms.")
    assert skill.body == "# Steps\nUse the café script."


@pytest.mark.parametrize("value", ["Use when: asked", "[beta] Forms", "yes", '"A" or b', "*.pdf"])
def test_an_unquoted_description_is_taken_as_typed(tmp_path, value):
    assert read_skill(write(tmp_path, CLEAN.replace("Fill in forms.", value))).description == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("---\nname: pdf\n---\n", "no description"),
        ("---\ndescription: Forms.\n", 'two "---" lines'),
        (CLEAN.replace("Fill", "\x1b[1mFill"), "control character"),
        ("---\njust words\n---\n", "not YAML"),
        pytest.param(CLEAN + "x" * MAX_SKILL_BYTES, "is over", id="large"),
    ],
)
def test_a_file_that_cannot_serve_names_its_cause(tmp_path, text, cause):
    with pytest.raises(tk.UsageError, match=cause):
        read_skill(write(tmp_path, text))
