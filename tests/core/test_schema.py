import enum
import json
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkit.core.errors import UsageError
from turnkit.core.schema import Shape, ShapeError
from turnkit.core.value import encode


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    title: str
    colour: Colour = Colour.RED


@dataclass
class Tree:
    label: str
    children: list["Tree"] = field(default_factory=list)


class Row(TypedDict):
    size: Annotated[int, msgspec.Meta(ge=0)]
    note: NotRequired[str]


class Order(pydantic.BaseModel, strict=True):
    order_id: int = pydantic.Field(alias="orderId", gt=0)
    day: date
    point: Point | None = None


class Refund(pydantic.BaseModel):
    reason: Annotated[str, pydantic.Field(min_length=2)]


class Parcel(msgspec.Struct):
    order: Order
    rows: list[Row]
    where: Path


@dataclass
class Shipment:
    parcel: Parcel
    refund: Refund


@dataclass
class Rating:
    stars: Annotated[int, pydantic.Field(le=5)]


ORDER = Order(orderId=7, day=date(2026, 1, 2), point=Point("p"))
PARCEL = Parcel(ORDER, [{"size": 1, "note": "n"}], Path("a/b"))
STRICT = [
    (int, 3),
    (bool, False),
    (str | None, None),
    (Colour, Colour.BLUE),
    (Literal["yes", "no"], "no"),
    (Point, Point("```json\n1\n```")),
    (list[Point], [Point("a", Colour.BLUE)]),
    (Tree, Tree("a", [Tree("b")])),
    (list[Tree], [Tree("a", [Tree("b")])]),
    (Row, {"size": 2, "note": ""}),
    (set[int], {1}),
    (Order, ORDER),
    (Order | Refund, Refund(reason="late")),
    (Parcel, PARCEL),
    (Shipment, Shipment(PARCEL, Refund(reason="late"))),
    (Annotated[int, ["unhashable"]], 1),
]
OPEN = [(dict[str, int], {"value": 1}), (tuple[int, str], (1, "a")), (Any, [1]), (list, [1])]


def answer(shape, value):
    builtins = json.loads(encode(value))
    return (
        {"value": builtins} if list(shape.schema.get("properties", ())) == ["value"] else builtins
    )


def nodes(schema):
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*named, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from nodes(child)


@pytest.mark.parametrize(("annotation", "value"), STRICT + OPEN)
def test_a_value_fits_its_schema_and_comes_back(annotation, value):
    shape = Shape(annotation)
    data = answer(shape, value)
    assert shape.schema["type"] == "object"
    assert "$ref" not in shape.schema
    jsonschema.validate(data, shape.schema)
    assert shape.parse(data) == shape.parse(json.dumps(data)) == shape.parse(encode(data)) == value
    assert shape.restore(json.loads(encode(value))) == value


@pytest.mark.parametrize(("annotation", "value"), STRICT)
def test_the_strict_form_is_closed_and_requires_everything(annotation, value):
    shape = Shape(annotation)
    jsonschema.validate(answer(shape, value), shape.strict_schema)
    for node in nodes(shape.strict_schema):
        assert not node.keys() & {"default", "uniqueItems", "minLength", "oneOf"}
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["required"] == list(node["properties"])
            assert node["additionalProperties"] is False


@pytest.mark.parametrize("annotation", [annotation for annotation, _ in OPEN])
def test_open_types_have_no_strict_form(annotation):
    assert Shape(annotation).strict_schema is None


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"value": 3}\n```',
        'Here it is:\r\n\r\n```JSON\r\n{"value": 3}\r\n```\r\nAnything else?',
        '```{"value": 3}```',
        '\ufeff {"value": "3"}\n',
    ],
)
def test_fences_and_quoted_numbers_are_tolerated(text):
    assert Shape(int).parse(text) == 3


@pytest.mark.parametrize(
    ("annotation", "text", "told"),
    [
        (int, "three", "one JSON object"),
        (int, "3", '{"value": ...}'),
        (Point, "{}", "title"),
        (Row, '{"size": -1}', ">= 0 - at `$.size`"),
        (Rating, '{"stars": 6}', "less than or equal to 5 - at `$.stars`"),
        (Order, '{"orderId": 0}', "greater than 0 - at `$.orderId`; Field required - at `$.day`"),
        (Parcel, '{"order": {}, "rows": [], "where": "x"}', "orderId"),
        (Tree, "[" * 100_000, "one JSON object"),
    ],
    ids=range(8),
)
def test_a_mistake_says_what_to_correct(annotation, text, told):
    with pytest.raises(ShapeError) as caught:
        Shape(annotation).parse(text)
    assert told in str(caught.value)


@pytest.mark.parametrize(
    "annotation", [complex, list[subprocess.Popen], Point | Tree, {"type": "object"}, "Point", 3]
)
def test_an_unsupported_type_is_a_usage_error(annotation):
    with pytest.raises(UsageError, match="is not supported"):
        Shape(annotation)


def test_types_of_one_name_stay_apart():
    inner = pydantic.create_model("Outer", point=(make_dataclass("Point", [("x", int)]), ...))
    both = msgspec.defstruct("Both", [("a", Point), ("b", inner)])
    schema = Shape(both).schema
    jsonschema.validate({"a": {"title": "t"}, "b": {"point": {"x": 1}}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"a": {"x": 1}, "b": {"point": {"x": 1}}}, schema)


def test_schemas_are_cached_by_type():
    assert Shape(list[Point]).schema is Shape(list[Point]).schema


def test_pydantic_is_not_imported_for_other_types():
    code = "import sys, turnkit.core.schema as s; s.Shape(int); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


KEYS = st.sampled_from(["value", "order", "rows", "where", "label", "children", "day"])
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sampled_from([Parcel, Tree, Order, list[int]]), JSON)
def test_any_answer_gives_a_valid_value_or_a_shape_error(annotation, data):
    shape = Shape(annotation)
    try:
        value = shape.parse(json.dumps(data))
    except ShapeError:
        return
    jsonschema.validate(answer(shape, value), shape.schema)
