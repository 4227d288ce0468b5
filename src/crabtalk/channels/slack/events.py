"""Slack's events, as the core's messages."""

import html
import re
from dataclasses import dataclass
from typing import Any

from crabtalk.channels.adapter import Address, Attachment, Incoming

MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
"""The other subtypes are edits, deletions and notices."""
Json = dict[str, Any]


@dataclass(frozen=True)
class Account:
    """The ids of the bot's workspace, of its user and of the bot itself."""

    team: str
    user: str
    bot: str


def incoming(payload: Json, me: Account) -> Incoming | None:
    if payload.get("type") == "block_actions":
        return _pressed(payload)
    event = payload.get("event", {})
    if (
        event.get("type") not in ("message", "app_mention")
        or event.get("subtype") not in MESSAGE_SUBTYPES
    ):
        return None
    sender = event.get("user") or event.get("bot_id")
    if sender in (None, me.user, me.bot):
        return None
    raw = event.get("text", "")
    mention = re.compile(rf"<@{me.user}(\|[^>]*)?> ?")
    shared = [a.get("text", "") for a in event.get("attachments", []) if a.get("is_share")]
    files = tuple(map(_attachment, event.get("files", [])))
    text = mention.sub("", raw).strip()
    if not text and not files:  # The message is a bare mention.
        text = raw
    return Incoming(
        # A mention comes twice, as `message` and as `app_mention`, with two event ids.
        id=f"{me.team}:{event['channel']}:{event['ts']}",
        address=_address(event["channel"], event.get("thread_ts", ""), sender),
        private=event["channel"].startswith("D"),
        sender=sender,
        from_bot=bool(event.get("bot_id")) or sender == "USLACKBOT",
        text=readable(text),
        addressed=bool(mention.search(raw)) or event.get("parent_user_id") == me.user,
        quoted=readable("\n".join(shared)),
        attachments=files,
    )


def readable(text: str) -> str:
    def plain(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target[0] in "@#!":
            return target[0].replace("!", "@") + (label.lstrip("@") or target[1:])
        if not label:
            return target
        # Slack makes a link of whatever looks like one, such as the name `setup.py`.
        if target.removesuffix(label) in ("", "http://", "mailto:", "tel:"):
            return label
        return f"{label} ({target})"

    return html.unescape(re.sub(r"<([^<>|][^<>]*)>", plain, text))


def _pressed(payload: Json) -> Incoming | None:
    action = payload["actions"][0]
    place = payload["container"]
    sender = payload["user"]["id"]
    if not action.get("value"):
        return None
    # A message gets a `thread_ts` too, its own, once somebody has replied to it.
    thread = place.get("thread_ts", "")
    if thread == place["message_ts"]:
        thread = ""
    return Incoming(
        id=f"press:{sender}:{action['action_ts']}",
        address=_address(place["channel_id"], thread, sender),
        private=place["channel_id"].startswith("D"),
        sender=sender,
        pressed=action["value"],
    )


def _address(channel: str, thread: str, sender: str) -> Address:
    return Address(sender if channel.startswith("D") else channel, thread)


def _attachment(file: Json) -> Attachment:
    url = file.get("url_private_download") or file.get("url_private", "")
    name = file.get("name") or "file"
    voice = file.get("subtype") == "slack_audio"
    if voice:  # By its own name it would pass for video.
        name = "voice.weba" if name.endswith(".webm") else "voice.m4a"
    return Attachment(url, name, file.get("size", 0), voice)
