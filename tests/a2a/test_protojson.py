"""protobuf's own conversions are the reference."""

import pytest
from a2a.types import a2a_pb2 as pb
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.a2a import protojson

PLAIN = {
    "id": "t",
    "status": {"state": "TASK_STATE_WORKING", "timestamp": "2026-01-02T03:04:05.600Z"},
    "artifacts": [{"artifactId": "a", "parts": [{"text": "é"}, {"text": ""}]}],
    "history": [{"messageId": "m", "role": "ROLE_USER", "parts": [{"url": "u"}]}],
}
KEYS = (
    "id status state timestamp message role parts text raw url data metadata artifacts history "
    "extensions contextId context_id configuration historyLength returnImmediately unknown"
)
LEAVES = [None, True, 0, 3, 99, 2**40, 1.5, "", "1", "YQ==", "\ud800", "ROLE_USER"]
VALUES = st.recursive(
    st.sampled_from([*LEAVES, "TASK_STATE_WORKING", "1970-01-01T00:00:00Z"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=5,
)


def agree(value, kind):
    try:
        wanted = ParseDict(value, kind(), ignore_unknown_fields=True)
    except Exception as error:
        with pytest.raises(type(error)):
            protojson.from_json(value, kind)
    else:
        assert protojson.from_json(value, kind) == wanted
        assert protojson.as_json(wanted) == MessageToDict(wanted)


@pytest.mark.filterwarnings("ignore:Bool value")
@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES)
def test_any_value_in_any_field_converts_as_in_protobuf(value):
    for kind in (pb.Task, pb.TaskStatus, pb.Message, pb.Part, pb.SendMessageConfiguration):
        for field in kind.DESCRIPTOR.fields:
            agree({field.json_name: value}, kind)


@pytest.mark.parametrize("decimals", ["", ".5", ".001", ".0001", ".000001", ".000000001"])
def test_a_time_has_the_fewest_decimals(decimals):
    agree({"timestamp": f"1969-12-31T23:59:59{decimals}Z"}, pb.TaskStatus)


def test_a_map_is_an_object():
    scheme = {"oauth2SecurityScheme": {"flows": {"password": {"scopes": {"read": "Reads."}}}}}
    agree({"securitySchemes": {"login": scheme}}, pb.AgentCard)


def test_a_part_has_one_content():
    agree({"text": "a", "url": "b"}, pb.Part)


def test_a_plain_task_needs_no_help_from_protobuf(monkeypatch):
    monkeypatch.delattr(protojson, "ParseDict")
    assert protojson.as_json(protojson.from_json(PLAIN, pb.Task)) == PLAIN
