"""Slack's events, as the core's messages."""

import html
import re
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from crabtalk.channels.adapter import Address, Attachment, Incoming, as_edit, attributed

MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
"""The other subtypes are deletions and notices, and edits, which hold a whole message."""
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
    if event.get("subtype") == "message_changed":
        return _edited(event, me)
    return _message(event, me)


def _edited(event: Json, me: Account) -> Incoming | None:
    """Slack also reports a change when it adds a preview, or when a thread gets a reply."""
    new, old = event.get("message", {}), event.get("previous_message", {})
    if "edited" not in new or new.get("text") == old.get("text"):
        return None
    message = _message(new | {"channel": event["channel"]}, me)
    if message and new.get("thread_ts") == new["ts"]:  # It was written before it had a thread.
        message = replace(message, address=Address(message.address.chat))
    return as_edit(message, new["edited"]["ts"]) if message else None


def _message(event: Json, me: Account) -> Incoming | None:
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
    shared = [a for a in event.get("attachments", []) if _is_quote(a, event)]
    files = tuple(_attachment(f) for holder in (event, *shared) for f in holder.get("files", []))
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
        quoted="\n".join(map(_quote_of, shared)),
        attachments=files,
    )


def _is_quote(attachment: Json, event: Json) -> bool:
    """A forwarded or linked message, or a bot's card. The preview of a web page is neither."""
    return bool(
        attachment.get("is_share") or attachment.get("is_msg_unfurl") or event.get("bot_id")
    )


def _quote_of(attachment: Json) -> str:
    lines = [attachment.get(key) for key in ("pretext", "title", "text")]
    lines += [f"{f.get('title', '')}: {f.get('value', '')}" for f in attachment.get("fields", [])]
    text = "\n".join(filter(None, lines)) or attachment.get("fallback", "")
    return attributed(attachment.get("author_name") or "somebody", readable(text))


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
