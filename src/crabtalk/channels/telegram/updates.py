"""Telegram's updates, as the core's messages."""

import re
from collections.abc import Iterator

from aiogram.types import InaccessibleMessage, Message, Update, User
from msgspec.structs import replace

from crabtalk.channels.adapter import Address, Attachment, Incoming

JOINED = "joined"
MOVED = "moved"
"""A group has become a supergroup, whose id is the text."""
COMMAND = re.compile(r"(/[\w-]+)@(\w+)")
FILE_NAMES = {
    "voice": "voice.ogg",
    "audio": "audio.mp3",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "animation": "animation.mp4",
    "document": "file",
}


def incoming(update: Update, me: User) -> Iterator[Incoming]:
    press = update.callback_query
    if press and press.message and press.data:
        base = _base_message(press.from_user, press.message, me)
        yield replace(base, id=f"{me.id}:press:{press.id}", pressed=press.data)
    message = update.message
    if not message or not message.from_user:
        return
    base = _base_message(message.from_user, message, me)
    for member in message.new_chat_members or ():
        yield replace(_base_message(member, message, me), id=f"{base.id}:{member.id}", event=JOINED)
    if message.migrate_to_chat_id:
        yield replace(base, event=MOVED, text=str(message.migrate_to_chat_id))
    elif not message.new_chat_members:
        parsed = _parse_message(base, message, me)
        if parsed:
            yield parsed


def _base_message(user: User, message: Message | InaccessibleMessage, me: User) -> Incoming:
    # A chain of replies has a thread id too, and the General topic must be given none.
    in_topic = isinstance(message, Message) and message.is_topic_message
    thread = getattr(message, "message_thread_id", None) if in_topic else None
    return Incoming(
        id=f"{me.id}:{message.chat.id}:{message.message_id}",
        address=Address(str(message.chat.id), str(thread or "")),
        private=message.chat.type == "private",
        sender=str(user.id),
        name=user.full_name,
        from_bot=user.is_bot,
    )


def _parse_message(base: Incoming, message: Message, me: User) -> Incoming | None:
    text = _text_of(message)
    files = _files(message)
    addressed = False
    if message.forward_origin:  # Somebody else's words, and so never a command.
        return replace(base, quoted=text, attachments=files)
    if command := COMMAND.match(text):
        if command[2].lower() != (me.username or "").lower():
            return None
        text = command[1] + text[command.end() :]
        addressed = True
    mention = re.compile(rf"(?<![\w@/])@{me.username}\b ?", re.IGNORECASE)
    entities = message.entities or message.caption_entities or ()
    addressed |= bool(mention.search(text)) or any(e.user and e.user.id == me.id for e in entities)
    quoted = ""
    # In a topic, a message that replies to nothing replies to the topic's creation.
    earlier = message.reply_to_message
    if earlier and not earlier.forum_topic_created:
        ours = bool(earlier.from_user and earlier.from_user.id == me.id)
        if message.quote:
            quoted = message.quote.text
        elif not ours:
            quoted = _text_of(earlier)
        addressed |= ours
        base = replace(base, quoted_files=() if ours else _files(earlier))
    text = mention.sub("", text).strip() or text
    return replace(base, text=text, addressed=addressed, quoted=quoted, attachments=files)


def _text_of(message: Message) -> str:
    if place := message.location:
        return f"[Location: {place.latitude}, {place.longitude}]"
    if contact := message.contact:
        return f"[Contact: {contact.first_name}, {contact.phone_number}]"
    if message.sticker:
        return f"[Sticker: {message.sticker.emoji or 'no caption'}]"
    entities = message.entities or message.caption_entities or ()
    links = [f"[Link: {entity.url}]" for entity in entities if entity.url]
    return "\n".join([message.text or message.caption or "", *links])


def _files(message: Message) -> tuple[Attachment, ...]:
    if message.photo:
        largest = max(message.photo, key=lambda size: size.width)
        return (Attachment(largest.file_id, "photo.jpg", largest.file_size or 0),)
    for kind, usual_name in FILE_NAMES.items():
        if file := getattr(message, kind):
            name = getattr(file, "file_name", None) or usual_name
            return (Attachment(file.file_id, name, file.file_size or 0, kind == "voice"),)
    return ()
