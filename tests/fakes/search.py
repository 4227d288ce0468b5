"""Search services for a `Site`, which refuse what the real ones refuse."""

import html
import json
from urllib.parse import parse_qs, urlsplit

KEY = "search-key-0123456789"


def parameters(path):
    return {name: value for name, [value] in parse_qs(urlsplit(path).query).items()}


def brave(*urls):
    def answer(method, path, headers, body):
        asked = parameters(path)
        if headers.get("X-Subscription-Token") != KEY:
            return 422, {"type": "ErrorResponse", "error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}
        too_long = len(asked["q"]) > 400 or len(asked["q"].split()) > 50
        if method != "GET" or too_long or int(asked.get("count", 20)) > 20:
            return 422, {"type": "ErrorResponse", "error": {"code": "VALIDATION"}}
        text = "It&#x27;s at {}." if asked.get("text_decorations") == "false" else "<b>{}</b>"
        results = [
            {"url": url, "title": "Tides", "description": text.format("six")} for url in urls
        ]
        web = {"web": {"type": "search", "results": results}} if results else {}
        return 200, {"type": "search", "query": {"original": asked["q"]}, **web}

    return answer


def tavily(*urls):
    def answer(method, path, headers, body):
        if headers.get("Authorization") != f"Bearer {KEY}":
            return 401, {"detail": {"error": "Unauthorized"}}
        if (method, headers.get("Content-Type")) != ("POST", "application/json"):
            return 405, {"detail": "Method Not Allowed"}
        asked = json.loads(body)
        if len(asked["query"]) > 400 or asked.get("max_results", 5) > 20:
            return 400, {"detail": {"error": "Query is too long."}}
        results = [{"url": url, "title": "Tides", "content": "It's at six."} for url in urls]
        return 200, {"query": asked["query"], "results": results}

    return answer


def wikipedia(**snippets):
    """Takes each article's snippet by its title."""

    def answer(method, path, headers, body):
        asked = parameters(path)
        if (asked["action"], asked.get("list"), asked["format"]) != ("query", "search", "json"):
            return 200, [asked.get("search"), [], [], []]
        if len(asked["srsearch"]) > 300:
            return 200, {"error": {"code": "cirrussearch-query-too-long"}}
        found = [{"ns": 0, "title": title, "snippet": text} for title, text in snippets.items()]
        return 200, {"batchcomplete": "", "query": {"search": found}}

    return answer


def searxng(*urls):
    return json.dumps({"results": [{"url": url, "title": "Title"} for url in urls]})


def bing(*titles):
    return "".join(
        f'<li class="b_algo"><h2><a href="https://a.example/{number}">{html.escape(title)}</a></h2>'
        for number, title in enumerate(titles)
    )
