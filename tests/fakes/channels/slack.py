"""Slack's Web API and Socket Mode. Events have the form of recorded ones."""

import html
import itertools
import json
import re

from aiohttp import web

from tests.fakes.channels import Refusal, Shown, require
from tests.fakes.channels.served import Served
from tests.outside import data

ME, BOT, TEAM = "U00FAKEBOT01", "B00FAKEBOT01", "T00FAKE00AA"
LINK = re.compile(r"<https?://[^<>|]+\|([^<>]+)>")


def recorded(file, name):
    return json.loads(data(f"channels/slack-{file}.json").read_text())[name]


class FakeSlack(Served):
    name = "slack"
    can = frozenset(
        {"private", "groups", "threads", "bots", "buttons", "edits", "markup", "throttle"}
    )
    people = ("U00FAKEUSER1", "U00FAKEUSER2", "U00FAKEUSER3", "U00OTHERBOT")
    group = "C00FAKECHAN1"
    thread = f"{group}/1767406613.568609"
    secrets = (("token", "xoxb-fake-0123456789"), ("app_token", "xapp-fake-0123456789"))

    def __init__(self):
        super().__init__()
        self.unacknowledged, self.reads_files, self.files = {}, True, {}
        self._ids, self._messages = itertools.count(1), {}

    def addresses(self):
        return f'api_url = "{self.url}/api"'

    def say(self, sender, text, *, address="", mention=False, file=None, **more):
        payload, (channel, _, thread) = recorded("dm", "directDM"), address.partition("/")
        event = payload["event"] | {"user": sender, "ts": self._ts()}
        event |= {"channel": channel or f"D{sender}", "text": html.escape(text, quote=False)}
        event |= {"channel_type": "channel" if channel else "im"}
        event |= {"thread_ts": thread} if thread else {}
        event |= {"bot_id": "B00OTHERBOT"} if sender == self.people[3] else {}
        if file:
            self.files[path := f"/files/{event['ts']}"] = file[1]
            [known] = recorded("threads", "aiMentionWithFile")["event"]["files"]
            ours = {"name": file[0], "size": len(file[1]), "url_private_download": self.url + path}
            event |= {"subtype": "file_share", "files": [known | ours]}
        if mention:
            event["text"] = f"<@{ME}> {event['text']}"
            self.push(payload | {"event": event | {"type": "app_mention"} | more})
        return self.push(payload | {"event": event | more})

    def redeliver(self, said):
        self.push(said)

    def edit(self, said, text):
        old = dict(said["event"])
        place = {key: old.pop(key) for key in ("channel", "channel_type")}
        new = old | {"text": text, "edited": {"user": old["user"], "ts": self._ts()}}
        event = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": self._ts()}
        self.push(said | {"event": event | place | {"message": new, "previous_message": old}})

    def press(self, sender, shown, label):
        ts = next(ts for ts, message in self._messages.items() if message is shown)
        payload, (chat, _, thread) = (
            recorded("threads", "buttonAction"),
            shown.address.partition("/"),
        )
        payload["container"] |= {"channel_id": chat, "message_ts": ts, "thread_ts": thread or ts}
        payload["actions"][0] |= {"value": shown.buttons[label], "action_ts": self._ts()}
        self.push(payload | {"user": {"id": sender}}, "interactive")

    def push(self, payload, kind="events_api"):
        envelope = {"envelope_id": self._ts(), "type": kind, "payload": payload}
        self.run(self._push(envelope))
        return payload

    def refuse(self, refusal):
        body = {"ok": False, "error": str(refusal)}
        status = 200 if refusal.status == 400 else refusal.status
        return web.json_response(body, status=status, headers={"Retry-After": "1"})

    async def handle(self, request):
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path == "/socket":
            return await self._socket(request)
        if request.path.startswith("/upload/"):
            self.files[request.path] = await request.read()
            return web.Response(text="OK")
        if request.path in self.files:
            if given != self.secrets[0][1] or not self.reads_files:
                return web.Response(text="<!DOCTYPE html>Sign in", content_type="text/html")
            return web.Response(body=self.files[request.path])
        method = request.path.removeprefix("/api/").replace(".", "_")
        if given != self.secrets[method == "apps_connections_open"][1]:
            raise Refusal("invalid_auth", fault=False)
        return {"ok": True, **getattr(self, method)(**await self.fields(request))}

    def auth_test(self):
        return {"team_id": TEAM, "team": "Rockpool", "user_id": ME, "user": "crab", "bot_id": BOT}

    def apps_connections_open(self):
        return {"url": f"{self.url.replace('http', 'ws')}/socket"}

    def users_info(self, user):
        return {"user": {"id": user, "name": user.lower(), "real_name": f"Person {user[-1]}"}}

    def conversations_open(self, users):
        return {"channel": {"id": f"D{users}"}}

    def conversations_replies(self, channel, ts, limit):
        return {"messages": [recorded("threads", "aiMention")["event"]]}

    def chat_postMessage(self, channel, text, mrkdwn, thread_ts="", blocks=(), **unfurl):
        require(unfurl == {"unfurl_links": False, "unfurl_media": False}, "it would fetch links")
        buttons = {}
        if blocks:
            words, keys = blocks[0]["text"], blocks[1]["elements"]
            require(len(words["text"]) <= 3000 and len(keys) <= 25, "invalid_blocks")
            require(words["verbatim"], "it could ping everyone")
            buttons = {key["text"]["text"]: key.get("value") or key["url"] for key in keys}
        ts = self._show(channel, thread_ts, text=self._text(channel, text), buttons=buttons)
        echo = {"type": "message", "user": ME, "bot_id": BOT, "channel": channel, "ts": ts}
        envelope = {"envelope_id": ts, "type": "events_api"}
        self._loop.create_task(self._push(envelope | {"payload": {"event": echo | {"text": text}}}))
        return {"channel": channel, "ts": ts}

    def chat_update(self, channel, ts, text, parse):
        require(parse == "none" and channel[0] in "CD", "channel_not_found")
        self._messages[ts].text = self._text(channel, text)
        return {}

    def chat_delete(self, channel, ts):
        if not (shown := self._messages.pop(ts, None)):
            raise Refusal("message_not_found", fault=False)
        self.remove(shown)
        return {}

    def files_getUploadURLExternal(self, filename, length):
        return {"file_id": (number := self._ts()), "upload_url": f"{self.url}/upload/{number}"}

    def files_completeUploadExternal(self, files, channel_id, thread_ts=""):
        [file] = json.loads(files)
        self._show(channel_id, thread_ts, file=(file["title"], self.files[f"/upload/{file['id']}"]))
        return {"files": [file]}

    def _text(self, channel, text):
        require(text.strip() and len(text) <= 4000, "msg_too_long")
        require(not re.search("[<>]", LINK.sub("", text).replace("\n>", "")), "it is not escaped")
        self.meet_trouble(channel)
        return html.unescape(LINK.sub(r"\1", text))

    def _show(self, channel, thread, **content):
        require(channel[0] in "CD", "channel_not_found")
        shown = Shown(f"{channel.removeprefix('D')}/{thread}".rstrip("/"), **content)
        self._messages[ts := self._ts()] = shown
        self.shown.append(shown)
        return ts

    async def _push(self, envelope):
        self.unacknowledged[envelope["envelope_id"]] = envelope
        for socket in self.sockets[-1:]:
            if not socket.closed:
                await socket.send_json(envelope)

    async def _socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.sockets.append(socket)
        try:
            for envelope in list(self.unacknowledged.values()):
                await socket.send_json(envelope | {"retry_attempt": 1})
            async for frame in socket:
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.sockets.remove(socket)
        return socket

    def _ts(self):
        return f"1771442483.{next(self._ids):06}"
