import json

import pytest

from crabtalk.plugins.ask import AskUser
from crabtalk.plugins.files.change import Edit, Write
from crabtalk.plugins.files.read import Read
from crabtalk.sdk import Option, Question
from crabtalk.sdk.arguments import parse, schema_of

QUESTION = {"question": "Which?", "options": [{"label": "a"}]}
ASKED = AskUser((Question("Which?", (Option("a"),)),))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"questions": json.dumps([QUESTION])}, ASKED),
        ({"questions": QUESTION}, ASKED),
        ({"questions": [{"question": "Which?", "options": ["a"], "header": None}]}, ASKED),
        ({"path": "f", "offset": "", "limit": None}, Read("f")),
        ({"path": "f", "offset": "3"}, Read("f", 3)),
        (json.dumps({"path": "f"}), Read("f")),
        ({"path": "f", "content": ""}, Write("f", "")),
        ({"path": "f", "content": "[1]"}, Write("f", "[1]")),
        (
            {"path": "f", "old_string": "a", "new_string": "", "replace_all": "true"},
            Edit("f", "a", "", True),
        ),
    ],
)
def test_predictable_slips_are_mended(written, meant):
    assert parse(json.dumps(written), type(meant)) == meant


@pytest.mark.parametrize(
    "written",
    ['{"path": "f"}', '{"path": "f", "content": null}', "", '{"path": "f", "content": "x'],
)
def test_a_missing_value_is_never_made_up(written):
    with pytest.raises(ValueError, match="arguments"):
        parse(written, Write)


def test_a_schema_has_no_references():
    schema = schema_of(AskUser)
    assert "$ref" not in json.dumps(schema)
    assert schema["properties"]["questions"]["items"]["required"] == ["question"]
