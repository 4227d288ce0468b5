"""Trello's REST API, as far as comments and attachments go."""

import itertools
import re
from datetime import UTC, datetime
from urllib.parse import unquote

from aiohttp import web

from tests.fakes.channels import Refusal, Shown, require
from tests.fakes.channels.served import Served

ME = {"id": f"{4242:024x}", "username": "crab_bot", "fullName": "Crab"}
BOARD = {"id": f"{77:024x}", "name": "Roadmap", "shortLink": "Board123"}


def now():
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


class FakeTrello(Served):
    name = "trello"
    can = frozenset({"groups", "threads", "throttle"})
    people = tuple(f"{number:024x}" for number in range(101, 105))
    group, thread = "Board123/Card0001", "Board123/Card0002"
    secrets = (("api_key", "0123456789abcdef"), ("token", "ATTAfake0123456789"))

    def __init__(self):
        super().__init__()
        self.comments, self.attachments, self.polls = [], {}, 0
        self._ids, self._files = (f"{number:024x}" for number in itertools.count(1000)), {}

    def addresses(self):
        return f'api_url = "{self.url}"\npoll_seconds = 0.02'

    def private(self, person):
        return f"Board123/Own{person[-2:]}"

    def say(self, sender, text, *, address="", mention=False, file=None):
        card = (address or self.private(sender)).partition("/")[2]
        if file:
            self.attach(sender, card, *file)
        return self._comment(sender, card, "@crab_bot " * (mention or not address) + text)

    def redeliver(self, said):
        """Each poll overlaps the last, so it comes again anyway."""

    def edit(self, said, text):
        said["data"]["text"] = f"@crab_bot {text}"

    def attach(self, sender, card, name, content, **more):
        self._files[number := next(self._ids)] = content
        url = f"https://trello.com/1/cards/{card}/attachments/{number}/download/{name}"
        file = {"id": number, "name": name, "fileName": name, "bytes": len(content), "url": url}
        file |= {"date": now(), "idMember": sender, "isUpload": True, **more}
        self.attachments.setdefault(card, []).append(file)
        return file

    def refuse(self, refusal):
        return web.Response(text=str(refusal), status=refusal.status, headers={"Retry-After": "1"})

    async def handle(self, request):
        if request.path.startswith("/stored/"):
            return web.Response(body=self._files[request.path.rpartition("/")[2]])
        grant = 'OAuth oauth_consumer_key="{}", oauth_token="{}"'.format(
            *dict(self.secrets).values()
        )
        if request.headers.get("Authorization") != grant:
            raise Refusal("invalid token", 401, fault=False)
        fields = await self.fields(request)
        match request.method, *request.path.split("/")[2:]:
            case "GET", "members", "me":
                return ME
            case "GET", "members", "me", "boards":
                self.polls += 1
                return [BOARD]
            case "GET", "boards", board, "actions" if board == BOARD["id"]:
                require(fields["filter"] == "commentCard" and int(fields["limit"]) <= 1000, fields)
                return [c for c in self.comments[::-1] if c["date"] > fields["since"]]
            case "GET", "cards", card:
                return self._card(card, fields)
            case "GET", "cards", _, "attachments", number, "download", _:
                return web.Response(status=302, headers={"Location": f"/stored/{number}"})
            case "POST", "cards", card, "actions", "comments":
                require(0 < len(text := fields["text"]) <= 16_384, "invalid value for text")
                require(not re.search(r"@(board|card)\b", text), "it would notify everyone")
                self.meet_trouble(card)
                self.shown.append(Shown(f"Board123/{card}", re.sub(r"\\(\W|_)", r"\1", text)))
                return self._comment(ME["id"], card, text)
            case "POST", "cards", card, "attachments":
                name, content = fields["file"]
                self.shown.append(Shown(f"Board123/{card}", file=(unquote(name), content)))
                return self.attach(ME["id"], card, name, content)
        raise Refusal("no such route", 404)

    def _card(self, card, fields):
        found = {"name": "Fix the login page", "desc": "It is blank on phones."}
        if fields.get("attachments") == "true":
            found["attachments"] = self.attachments.get(card, [])
        if fields.get("actions") == "commentCard":
            found["actions"] = [c for c in self.comments if c["data"]["card"]["shortLink"] == card]
        return found

    def _comment(self, sender, card, text):
        data = {"text": text, "board": BOARD, "card": {"name": "A card", "shortLink": card}}
        author = {"id": sender, "username": f"p{sender[-2:]}", "fullName": f"P{sender[-2:]}"}
        comment = {"id": next(self._ids), "type": "commentCard", "date": now(), "data": data}
        self.comments.append(
            comment := comment | {"idMemberCreator": sender, "memberCreator": author}
        )
        return comment
