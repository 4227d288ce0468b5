"""The child process of `output_schema`: a request on standard input, a verdict on the output."""

import json
import re
import signal
import sys
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

FENCE = re.compile(r"```(?:json)?[ \t\r]*\n(.*?)```", re.DOTALL)
SHOWN_ERRORS = 5


def main() -> None:
    request = json.load(sys.stdin.buffer)
    # The signal ends this process, even in the middle of a match and after the daemon has died.
    signal.setitimer(signal.ITIMER_PROF, request["cpu_s"])
    outcome, text = _check(request["schema"], request["answer"])
    verdict = json.dumps({"outcome": outcome, "text": text}, ensure_ascii=False)
    sys.stdout.buffer.write(verdict.encode(errors="replace"))


def _check(schema: str, answer: str | None) -> tuple[str, str]:
    try:
        validator = _validator_for(schema)
    except (ValueError, TypeError, SchemaError, RecursionError) as error:
        return "unusable", f"The schema is not valid: {getattr(error, 'message', error)}."
    if answer is None:
        return "fits", ""
    text = answer.strip()
    if not text.startswith(("{", "[", '"')) and (fenced := FENCE.search(text)):
        text = fenced[1].strip()
    try:
        value = json.loads(text, parse_constant=_no_constant)
        errors = list(islice(validator.iter_errors(value), SHOWN_ERRORS))
    except (ValueError, RecursionError) as error:
        return "does not fit", f"it is not JSON ({error})"
    except Unresolvable as error:
        return "unusable", f"The schema refers to {error.ref}. Put that part in the file."
    if errors:
        return "does not fit", "; ".join(f"{e.json_path}: {e.message[:300]}" for e in errors)
    return "fits", text


def _validator_for(schema: str) -> Any:
    parsed = json.loads(schema)
    if not isinstance(parsed, dict):
        raise TypeError("it must be a JSON object")
    kind = validators.validator_for(parsed, Draft202012Validator)
    kind.check_schema(parsed)
    return kind(parsed, registry=Registry())  # An empty registry, so that no `$ref` is fetched.


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


if __name__ == "__main__":
    main()
