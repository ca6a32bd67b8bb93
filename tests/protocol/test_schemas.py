import socket

import pytest
from msgspec import Raw

from mcpd.protocol.leniency import InputSchema
from mcpd.protocol.schemas import MOST_PROBLEMS, MOST_VALUES, Schema, UnusableSchema
from tests.rig import raw


def paths(schema, value):
    return [problem.path for problem in Schema(raw(schema)).problems(raw(value))]


def test_each_problem_has_a_pointer():
    schema = {"required": ["a/b"], "properties": {"n": {"items": {"type": "integer"}}}}
    assert sorted(paths(schema, {"n": [1, "two"]})) == ["/a~1b", "/n/1"]


DEFAULTED = {"properties": {"a": {"type": "string", "default": "x"}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "value", "faults"),
    [
        (DEFAULTED, {}, []),
        (DEFAULTED, {"a": None}, ["/a"]),
        (DEFAULTED | {"required": ["a", "b"]}, {}, ["/b"]),
        (DEFAULTED | {"$schema": "http://json-schema.org/draft-04/schema#"}, {}, []),
        ({"properties": {"rows": {"items": DEFAULTED}}}, {"rows": [{}]}, []),
        ({"anyOf": [{"$ref": "#/$defs/d"}], "$defs": {"d": DEFAULTED}}, {}, []),
        (DEFAULTED | {"properties": {"a": {"$ref": "#/d"}}, "d": {"default": 1}}, {}, []),
        ({"oneOf": [DEFAULTED, {"required": ["b"]}]}, {"b": 1}, []),
        ({"properties": {"a": {"type": "string", "default": None}}}, {"a": None}, []),
        ({"properties": {"a": {"enum": ["x"], "nullable": True}}}, {"a": None}, []),
        (
            {"properties": {"default": {"type": "string"}}, "required": ["default"]},
            {},
            ["/default"],
        ),
    ],
)
def test_an_input_schema_is_read_as_its_server_means_it(schema, value, faults):
    assert [it.path for it in InputSchema(raw(schema)).problems(raw(value))] == faults


def test_problems_are_few_and_do_not_repeat_the_value():
    problems = Schema(raw({"items": {"type": "integer"}})).problems(raw(["private"] * 100))
    assert len(problems) == MOST_PROBLEMS
    assert "private" not in str(problems)


def test_too_many_values_go_unchecked_but_long_text_does_not():
    schema = {"type": "object"}
    assert paths(schema, [0] * MOST_VALUES) == []
    assert paths(schema, ["[0," * MOST_VALUES]) == [""]


def test_a_schema_that_is_only_itself_accepts_anything():
    assert paths({"$ref": "#"}, {"a": 1}) == []


def test_a_recursive_schema_is_followed():
    schema = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    assert paths(schema, {"next": {"next": 1}}) == ["/next/next"]


def doubling(levels, keyword, reference, label):
    """Each definition refers twice to the next."""
    definitions = {
        f"d{n}": {"allOf": [{keyword: reference.format(n + 1)}] * 2} for n in range(levels)
    } | {f"d{levels}": {"type": "object"}}
    for name, definition in definitions.items():
        definition |= {key: value.format(name) for key, value in label.items()}
    return {"$defs": definitions, keyword: reference.format(0)}


@pytest.mark.parametrize(
    "style",
    [
        ("$ref", "#/$defs/d{}", {}),
        ("$ref", "#/%24defs/d{}", {}),
        ("$ref", "#d{}", {"$anchor": "{}"}),
        ("$ref", "urn:test:d{}", {"$id": "urn:test:{}"}),
        ("$dynamicRef", "#d{}", {"$dynamicAnchor": "{}"}),
    ],
    ids=["pointer", "quoted", "anchor", "id", "dynamic"],
)
def test_references_may_not_expand_too_far(style):
    assert set(paths(doubling(3, *style), 1)) == {""}
    with pytest.raises(UnusableSchema, match="expand too far"):
        Schema(raw(doubling(21, *style)))


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        with pytest.raises(UnusableSchema):
            Schema(raw({"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"}))
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_file_reference_is_never_read(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(UnusableSchema):
        Schema(raw({"$ref": (tmp_path / "schema.json").as_uri()}))


@pytest.mark.parametrize("schema", [{"type": "strnig"}, {"$ref": "#/nowhere"}, {"pattern": "("}, 7])
def test_a_broken_schema_is_unusable(schema):
    with pytest.raises(UnusableSchema):
        Schema(raw(schema))


def test_a_mismatch_with_recursive_alternatives_is_located_without_trying_them_all():
    operations = [
        {"properties": {"left": {"$ref": "#/$defs/e"}, "op": {"const": n}}} for n in range(40)
    ]
    schema = {
        "properties": {"f": {"$ref": "#/$defs/e"}, "g": {"$ref": "#/$defs/e/anyOf/3"}},
        "$defs": {"e": {"anyOf": operations}},
    }
    assert paths(schema, {"f": {"left": {"left": {"left": {"op": "typo"}}}}}) == ["/f"]


def test_of_a_great_many_problems_only_the_first_is_sought():
    schema = {"items": {"enum": [f"zone {n}" for n in range(600)]}}
    assert paths(schema, ["zone 1", *[0] * 5000]) == ["/1"]


def test_a_string_too_long_for_its_pattern_is_passed_over_and_the_rest_is_checked():
    password = {"pattern": "(?=.*[A-Z])(?=.*[0-9]).{8,}"}
    schema, long = {"properties": {"password": password, "n": {"type": "integer"}}}, "a" * 5000
    assert paths(schema, {"password": long}) == []
    assert paths(schema, {"password": long, "n": "one"}) == ["/n"]
    assert paths(schema, {"password": "weak", "text": long}) == ["/password"]
    assert paths({"not": password}, long) == []
    assert "too long" in str(Schema(raw(password)).problems(raw(long), final=True))


@pytest.mark.parametrize(
    ("schema", "item"),
    [
        ({"uniqueItems": True}, 10**30),
        ({"items": {"enum": [{"n": n} for n in range(1000)]}}, {}),
        ({"items": {"multipleOf": 7}}, 10**999),
    ],
    ids=["uniqueItems", "enum", "multipleOf"],
)
def test_a_check_that_would_take_too_long_is_left_to_the_server(schema, item):
    assert paths(schema, [item] * 2)
    assert paths(schema, [item] * 2000) == []


@pytest.mark.parametrize("number", [b"1e9999", b"1.5E+9999", b"2e-9999"])
def test_costly_numbers_are_noticed_in_any_spelling_but_not_in_strings(number):
    schema = Schema(raw({"items": {"multipleOf": 7, "type": "null"}}))
    numbers = b",".join([number] * 5)
    assert schema.fits(Raw(b"[%b]" % numbers)) is None
    assert schema.fits(Raw(b'["%b"]' % numbers)) is False


@pytest.mark.parametrize(
    ("schema", "number", "few", "many"),
    [
        ({"uniqueItems": True}, b"%de-999", 20, 21),
        ({"allOf": [{"uniqueItems": True}] * 200}, b"1.0000000000000000%04d", 10, 20),
        ({"items": {"allOf": [{"multipleOf": 0.001}] * 200}}, b"%de999", 2, 3),
        ({"items": {"allOf": [{"minimum": 0.5}] * 2000}}, b"%de999", 1, 3),
    ],
)
def test_the_more_often_numbers_are_used_the_fewer_costly_ones_are_checked(
    schema, number, few, many
):
    def fits(count):
        numbers = b",".join(number % n for n in range(1, count + 1))
        return Schema(raw(schema)).fits(Raw(b"[%b]" % numbers))

    assert (fits(few), fits(many)) == (True, None)


def test_a_schema_of_too_many_parts_is_unusable():
    with pytest.raises(UnusableSchema, match="more than 30,000 values"):
        Schema(raw({"enum": list(range(30_000))}))
