"""Tell the requests that only read from those that may change something in an account."""

import json
import re

import h11

READING_METHODS = (b"GET", b"HEAD", b"OPTIONS")
METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
NPM_AUDIT = re.compile(rb".*/-/npm/v1/security/(advisories/bulk|audits/quick)")
NOTION_HOST = "api.notion.com"
NOTION_SEARCH = re.compile(rb"/v1/(search|(databases|data_sources)/[\w-]+/query)")
GRAPHQL_FIELDS = {"query", "variables", "operationName"}
MAX_GRAPHQL_BYTES = 1 << 20


def only_reads(request: h11.Request, host: str, is_to_registry: bool) -> bool:
    """Whether its head shows that it changes nothing. Some POSTs do not."""
    if _overrides_method(request):
        return False
    if request.method != b"POST":
        return request.method in READING_METHODS
    if b"?" in request.target:
        return False
    if request.target.endswith(b"/git-upload-pack"):
        content_type = dict(request.headers).get(b"content-type")
        return content_type == b"application/x-git-upload-pack-request"
    if host == NOTION_HOST:
        return bool(NOTION_SEARCH.fullmatch(request.target))
    return is_to_registry and bool(NPM_AUDIT.fullmatch(request.target))


def may_be_graphql_query(request: h11.Request) -> bool:
    """Whether its body decides, and is small and plain enough to be read for that."""
    headers = dict(request.headers)
    is_graphql = request.target.endswith(b"/graphql") and b"?" not in request.target
    if request.method != b"POST" or not is_graphql or _overrides_method(request):
        return False
    is_small = 0 < int(headers.get(b"content-length", 0)) <= MAX_GRAPHQL_BYTES
    is_json = headers.get(b"content-type", b"").startswith(b"application/json")
    is_encoded = b"transfer-encoding" in headers or b"content-encoding" in headers
    return is_small and is_json and not is_encoded


def is_graphql_query(body: bytes) -> bool:
    """A field that is given twice could be read differently by the server."""
    try:
        pairs = json.loads(body, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    if not isinstance(pairs, tuple):
        return False
    fields = dict(pairs)
    query = fields.get("query")
    is_plain = len(fields) == len(pairs) and fields.keys() <= GRAPHQL_FIELDS
    return is_plain and isinstance(query, str) and "mutation" not in query


def _overrides_method(request: h11.Request) -> bool:
    in_header = any(name in METHOD_OVERRIDES for name, _ in request.headers)
    return in_header or b"_method=" in request.target
