from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.calls import Call
from turnkit.turn.redaction import Redactor

words = st.text("ab.", min_size=1, max_size=7)


@settings(derandomize=True, max_examples=500)
@given(st.frozensets(words, min_size=1, max_size=3), st.lists(words, max_size=12))
def test_a_stream_is_redacted_as_its_whole_text_would_be(secrets, deltas):
    redactor, shown, held = Redactor(secrets), "", ""
    for delta in deltas:
        if held or redactor.suspect(delta):
            delta, held = redactor.split(held + delta)
        shown += delta
    assert shown + redactor.text(held) == redactor.text("".join(deltas))


def test_values_lose_their_secrets_and_keep_their_structure():
    redactor = Redactor(frozenset({"shell", 'a"b'}))
    call = Call("shell", "x", "shell", {"shell": ['a"b', '{"k": "a\\"b"}']})
    clean = {"[redacted]": ["[redacted]", '{"k": "[redacted]"}']}
    assert redactor.value(call) == Call("shell", "x", "shell", clean)
