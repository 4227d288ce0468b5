"""Discord's gateway and REST API. Calls are checked against its OpenAPI specification."""

import itertools
import json
import re
from functools import cache

from aiohttp import web
from jsonschema import Draft202012Validator

from tests.fakes.channels import Refusal, Shown, require
from tests.fakes.channels.served import Served
from tests.outside import data

ME, GUILD, ROLE = "1457469483726668048", "1457468924290662599", "1457473602180878604"
THREAD = "1457536551830421524"
NO_EMBEDS, MESSAGE_CONTENT = 1 << 2, 1 << 15


@cache
def spec():
    return json.loads(data("channels/discord-openapi.json").read_text())


def recorded(name):
    return json.loads(data("channels/discord-gateway-events.json").read_text())[name]["data"]


def misfits(value, content):
    schema = content["application/json"]["schema"] | {"components": spec()["components"]}
    return [error.message[:300] for error in Draft202012Validator(schema).iter_errors(value)]


class FakeDiscord(Served):
    name = "discord"
    can = frozenset(
        {"private", "groups", "threads", "bots", "buttons", "edits", "typing", "throttle"}
    )
    people = ("1033044521375764530", "102", "103", "104")
    group = "1457510428359004343"
    thread = f"{group}/{THREAD}"
    secrets = (("token", "fake.discord-token.0123456789"),)

    def __init__(self):
        super().__init__()
        spec()
        self.has_intent, self.resume_url, self.resumed, self.identified = True, "", 0, 0
        self.history, self._files, self._messages, self._nonces = [], {}, {}, {}
        self._ids, self._sequence = itertools.count(1457536700000000000), itertools.count(1)
        self._unanswered = set()

    def __exit__(self, *_):
        super().__exit__()
        self.faults += ["a press was not acknowledged"] * len(self._unanswered)

    def addresses(self):
        return f'api_url = "{self.url}/api"'

    def private(self, person):
        return f"@{person}"

    def say(self, sender, text, *, address="", mention=False, file=None, **more):
        message = self.message(sender, self._channel(address or f"@{sender}"), text) | more
        if mention:
            message |= {"content": f"<@{ME}> {text}", "mentions": [self.user(ME)]}
        if file:
            self._files[path := f"/attachments/{message['id']}"] = file[1]
            place = {"url": self.url + path, "proxy_url": self.url + path, "size": len(file[1])}
            message["attachments"] = [{"id": message["id"], "filename": file[0], **place}]
        self.history.append(message)
        self.redeliver(message)
        return message

    def redeliver(self, said):
        self.run(self.dispatch("MESSAGE_CREATE", said))

    def edit(self, said, text):
        changes = {"content": text, "edited_timestamp": said["timestamp"]}
        self.run(self.dispatch("MESSAGE_UPDATE", said | changes))

    def press(self, sender, shown, label):
        number = next(n for n, message in self._messages.items() if message is shown)
        channel, press = self._channel(shown.address), str(next(self._ids))
        member = recorded("gatewayMention")["member"] | {"user": self.user(sender)}
        self._unanswered.add(press)
        event = {
            "id": press,
            "type": 3,
            "token": "t",
            "version": 1,
            "application_id": ME,
            "attachment_size_limit": 1,
            "guild_id": GUILD,
            "member": member,
            "channel": {"id": channel, "type": 0},
            "message": self.message(ME, channel, "") | {"id": number},
            "data": {"component_type": 2, "custom_id": shown.buttons[label]},
        }
        self.run(self.dispatch("INTERACTION_CREATE", event))
        self.run(self.wait_for(lambda: press not in self._unanswered, 3))

    def user(self, person):
        names = {"id": person, "username": f"p{person}", "global_name": None}
        known = recorded("gatewayMention")["author"]
        return known | names | {"flags": 0, "bot": person in (ME, self.people[3])}

    def message(self, sender, channel, text):
        fields = {"id": str(next(self._ids)), "channel_id": channel, "content": text}
        message = recorded("gatewayMention") | fields | {"author": self.user(sender)}
        if channel.startswith("9"):
            del message["guild_id"], message["member"]
        return message | {"mentions": []}

    async def dispatch(self, kind, event):
        """What happens while nobody is connected is not told later."""
        for socket in self.sockets:
            await socket.send_json({"op": 0, "t": kind, "s": next(self._sequence), "d": event})

    def refuse(self, refusal):
        body = {"message": str(refusal), "code": 0, "retry_after": 1, "global": False}
        return self._json(body, refusal.status)

    async def handle(self, request):
        if request.path == "/gateway":
            return await self._gateway(request)
        if request.path in self._files:
            require("Authorization" not in request.headers, "the CDN needs no token")
            return web.Response(body=self._files[request.path])
        path, fields = request.path.removeprefix("/api/v10"), await self.fields(request)
        route = next(
            r for r in spec()["paths"] if re.fullmatch(re.sub("{.*?}", "[0-9t]+", r), path)
        )
        operation = spec()["paths"][route][request.method.lower()]
        token = request.headers.get("Authorization")
        if "callback" not in path and token != f"Bot {self.secrets[0][1]}":
            raise Refusal("401: Unauthorized", 401, fault=False)
        body = json.loads(fields.pop("payload_json")) if "payload_json" in fields else fields
        if content := operation.get("requestBody", {}).get("content"):
            # The library gives these ids as numbers, where the specification has strings.
            body |= {key: str(body[key]) for key in body.keys() & {"recipient_id"}}
            files = [file | {"id": str(file["id"])} for file in body.get("attachments", [])]
            require(not (wrong := misfits(body | {"attachments": files}, content)), wrong)
        call = getattr(self, operation["operationId"])
        result = call(*re.findall(r"/(\d+)", path), **body | {"file": fields.get("files[0]")})
        if result is None:
            return web.Response(status=204)
        if "application" not in path and "callback" not in path:
            assert misfits(result, operation["responses"]["200"]["content"]) == []
        return self._json(result)

    def get_my_user(self, **_):
        return self.user(ME) | {"mfa_enabled": False, "locale": "en-US"}

    def get_my_oauth2_application(self, **_):
        texts = dict.fromkeys(("name", "description", "icon", "verify_key"), "")
        flags = {"bot_public": False, "bot_require_code_grant": False}
        return {"id": ME, "owner": self.user(self.people[0]), **texts, **flags}

    def get_bot_gateway(self, **_):
        limit = {"max_concurrency": 1, "remaining": 999, "reset_after": 1, "total": 1000}
        return {"url": self._gateway_url(), "shards": 1, "session_start_limit": limit}

    def create_dm(self, recipient_id, **_):
        person = self.user(recipient_id)
        return {"id": f"9{recipient_id}", "type": 1, "flags": 0, "recipients": [person]}

    def list_messages(self, channel, after, limit, **_):
        later = [m for m in self.history if m["channel_id"] == channel and m["id"] > after]
        gateway_only = ("guild_id", "member")
        page = later[: int(limit)][::-1]
        return [{key: v for key, v in m.items() if key not in gateway_only} for m in page]

    def trigger_typing_indicator(self, channel, **_):
        self.typed_in.append(self._address(channel))

    def create_interaction_response(self, press, **_):
        self._unanswered.remove(press)
        return {"interaction": {"id": press, "type": 3}}

    def create_message(self, channel, file, content="", flags=0, components=(), **body):
        require(file or flags & NO_EMBEDS, "Discord would fetch the message's links")
        if body.get("enforce_nonce") and body["nonce"] in self._nonces:
            return self._nonces[body["nonce"]]
        keys = [key for row in components for key in row["components"]]
        buttons = {key["label"]: key.get("custom_id") or key["url"] for key in keys}
        text = "" if file else self._text(channel, content, **body)
        message = self._nonces[body.get("nonce")] = self.message(ME, channel, content or "")
        self._messages[message["id"]] = shown = Shown(self._address(channel), text, buttons, file)
        self.shown.append(shown)
        self.history.append(message)
        self._loop.create_task(self.dispatch("MESSAGE_CREATE", message))
        return message

    def update_message(self, channel, number, content, **body):
        self._messages[number].text = self._text(channel, content, **body)
        return self.message(ME, channel, content) | {"id": number}

    def delete_message(self, channel, number, **_):
        if not (shown := self._messages.pop(number, None)):
            raise Refusal("Unknown Message", 404, fault=False)
        self.remove(shown)

    def _text(self, channel, content, allowed_mentions=None, **_):
        require(allowed_mentions == {"parse": []}, "it could ping everyone")
        require(content.strip() and len(content) <= 2000, "the content's length is wrong")
        self.meet_trouble(channel)
        return re.sub(r"\\(\W|_)", r"\1", content)

    async def _gateway(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41_250}})
        try:
            async for frame in socket:
                operation, given = frame.json()["op"], frame.json()["d"]
                if operation == 1:
                    await socket.send_json({"op": 11})
                elif not self.has_intent:
                    await socket.close(code=4014)
                else:
                    require(given["token"] == self.secrets[0][1], "wrong token")
                    self.sockets.append(socket)
                    await (self._identified(given) if operation == 2 else self._resumed())
        finally:
            self.sockets[:] = [other for other in self.sockets if other is not socket]
        return socket

    async def _identified(self, given):
        require(given["intents"] & MESSAGE_CONTENT, "messages would come without their text")
        ready = {"user": self.user(ME), "session_id": "s", "guilds": [{"id": GUILD}]}
        resume_at = self.resume_url or self._gateway_url()
        await self.dispatch("READY", ready | {"resume_gateway_url": resume_at})
        guild = {
            "id": GUILD,
            "roles": [{"id": ROLE, "name": "crab", "tags": {"bot_id": ME}}],
            "channels": [{"id": self.group, "type": 0, "name": "general", "position": 0}],
            "threads": [recorded("gatewayThreadCreate")],
        }
        await self.dispatch("GUILD_CREATE", guild)
        self.identified += 1

    async def _resumed(self):
        for message in self.history:
            await self.dispatch("MESSAGE_CREATE", message)
        await self.dispatch("RESUMED", {})
        self.resumed += 1

    def is_heard(self):
        return bool(self.sockets)

    def _gateway_url(self):
        return f"{self.url.replace('http', 'ws')}/gateway"

    def _channel(self, address):
        return address.replace("@", "9").rpartition("/")[2]

    def _address(self, channel):
        return self.thread if channel == THREAD else re.sub("^9", "@", channel)

    def _json(self, body, status=200):
        """The library knows Discord by these headers, exactly so."""
        headers = {"Content-Type": "application/json", "Via": "1.1 google"}
        return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)
