"""Elicitation: put a server's questions to the user, in the same way as the agent's own."""

import json
from typing import Any

import jsonschema
from mcp import types

from crabtalk.sdk import Option, Question, ToolContext, ToolError

SEND = "Send"
DECLINE = "Decline"
SKIP = "Leave it"
MAX_FIELDS = 20
YES_OR_NO = {"yes": True, "no": False, "true": True, "false": False}


async def fill_in(server: str, params: Any, context: ToolContext) -> types.ElicitResult:
    """Nothing is sent, not even a default, unless the person says so."""
    schema = getattr(params, "requested_schema", None) or {}
    fields: dict[str, Any] = schema.get("properties", {})
    if len(fields) > MAX_FIELDS:
        return types.ElicitResult(action="cancel")
    header = f"MCP server {server}"
    asked = {
        name: _question(name, field, name in schema.get("required", ()), header)
        for name, field in fields.items()
    }
    last = Question(params.message[:2000], (Option(SEND), Option(DECLINE)), header)
    if asked:
        context.tell(f"The {header} asks: {last.question}")
    try:
        reply = await context.ask([*asked.values(), last])
        answers = json.loads(reply) if reply.startswith("{") else {last.question: reply}
        if answers.get(last.question) != SEND:
            return types.ElicitResult(action="decline")
        content = {name: field["default"] for name, field in fields.items() if "default" in field}
        for name, question in asked.items():
            answer = answers.get(question.question, SKIP)
            if answer != SKIP:
                content[name] = _convert_answer(answer, fields[name])
        # Without references, which the validator would fetch.
        if '"$ref"' not in json.dumps(schema):
            jsonschema.validate(content, schema)
        return types.ElicitResult(action="accept", content=content)
    except (ValueError, jsonschema.ValidationError, jsonschema.SchemaError) as error:
        context.tell(f"Nothing was sent to the {header}: {getattr(error, 'message', error)}")
    except ToolError:
        pass  # Nobody is there.
    return types.ElicitResult(action="cancel")


def _question(name: str, field: dict[str, Any], required: bool, header: str) -> Question:
    kind = field.get("items", field)
    values = kind.get("enum") or [c.get("const") for c in kind.get("oneOf", kind.get("anyOf", []))]
    labels = ["yes", "no"] if field.get("type") == "boolean" else list(map(str, values[:20]))
    options = list(map(Option, labels))
    if "default" in field or not required:
        options.append(Option(SKIP, f"as {field['default']}" if "default" in field else "empty"))
    text = f"{name}: {field.get('description') or field.get('title') or ''}".rstrip(": ")
    return Question(text[:500], tuple(options), header, field.get("type") == "array")


def _convert_answer(answer: str, field: dict[str, Any]) -> Any:
    match field.get("type"):
        case "boolean":
            return YES_OR_NO.get(answer.lower(), answer)
        case "integer":
            return int(answer)
        case "number":
            return float(answer)
        case "array":
            return answer.split(", ")
    return answer
