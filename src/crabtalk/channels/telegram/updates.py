"""Telegram's updates, as the core's messages."""

import re
import zlib
from collections.abc import Iterator

from aiogram.types import (
    ExternalReplyInfo,
    InaccessibleMessage,
    Message,
    MessageOriginChat,
    MessageOriginHiddenUser,
    MessageOriginUnion,
    MessageOriginUser,
    Update,
    User,
)
from msgspec.structs import replace

from crabtalk.channels.adapter import Address, Attachment, Incoming, as_edit, attributed
from crabtalk.channels.telegram.rich import Json, all_blocks, text_of_blocks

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
    "voice_note": "voice.ogg",
}
UNREADABLE = ("story", "game", "invoice", "giveaway", "paid_media")


def incoming(update: Update, me: User) -> Iterator[Incoming]:
    press = update.callback_query
    if press and press.message and press.data:
        base = _base_message(press.from_user, press.message, me)
        yield replace(base, id=f"{me.id}:press:{press.id}", pressed=press.data)
    edited = update.edited_message
    if edited and edited.from_user and not edited.location:  # A live location is edited nonstop.
        parsed = _parse_message(_base_message(edited.from_user, edited, me), edited, me)
        if parsed:
            # The date is in whole seconds, and a reaction may come as an edit that changes nothing.
            yield as_edit(parsed, f"{edited.edit_date}:{zlib.crc32(parsed.text.encode())}")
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
        return replace(base, quoted=_quote_of(message, ""), attachments=files)
    if command := COMMAND.match(text):
        if command[2].lower() != (me.username or "").lower():
            return None
        text = command[1] + text[command.end() :]
        addressed = True
    mention = re.compile(rf"(?<![\w@/])@{me.username}\b ?", re.IGNORECASE)
    entities = message.entities or message.caption_entities or ()
    addressed |= bool(mention.search(text)) or any(e.user and e.user.id == me.id for e in entities)
    quoted = ""
    part = message.quote.text if message.quote else ""
    # In a topic, a message that replies to nothing replies to the topic's creation.
    earlier = message.reply_to_message
    if earlier and not earlier.forum_topic_created:
        if earlier.from_user and earlier.from_user.id == me.id:
            addressed = True
            base = replace(base, quoted_bot=part or _words(earlier))
        else:
            quoted = _quote_of(earlier, part)
            base = replace(base, quoted_files=_files(earlier))
    elif elsewhere := message.external_reply:  # A reply to a message of another chat.
        quoted = attributed(_author(elsewhere.origin), part or _describe(elsewhere))
        base = replace(base, quoted_files=_files(elsewhere))
    text = mention.sub("", text).strip() or text
    return replace(base, text=text, addressed=addressed, quoted=quoted, attachments=files)


def _author(origin: MessageOriginUnion) -> str:
    match origin:
        case MessageOriginUser():
            return origin.sender_user.full_name
        case MessageOriginHiddenUser():
            return origin.sender_user_name
        case MessageOriginChat():
            return origin.sender_chat.full_name
    return origin.chat.full_name


def _quote_of(message: Message, part: str) -> str:
    sender = message.sender_chat or message.from_user
    author = sender.full_name if sender else ""
    if message.forward_origin:
        author = _author(message.forward_origin)
    return attributed(author, part or _text_of(message))


def _text_of(message: Message) -> str:
    entities = message.entities or message.caption_entities or ()
    links = [f"[Link: {entity.url}]" for entity in entities if entity.url]
    return "\n".join(filter(None, [_words(message), _describe(message), *links]))


def _words(message: Message) -> str:
    return message.text or message.caption or text_of_blocks(_rich_blocks(message))


def _rich_blocks(message: Message) -> list[Json]:
    if not message.rich_message:
        return []
    return [block.model_dump(exclude_none=True) for block in message.rich_message.blocks]


def _describe(message: Message | ExternalReplyInfo) -> str:
    """What is neither text nor a file."""
    if place := message.venue.location if message.venue else message.location:
        name = f" ({message.venue.title}, {message.venue.address})" if message.venue else ""
        return f"[Location: {place.latitude}, {place.longitude}{name}]"
    if contact := message.contact:
        name = " ".join(filter(None, [contact.first_name, contact.last_name]))
        return f"[Contact: {name}, {contact.phone_number}]"
    if message.sticker:
        return f"[Sticker: {message.sticker.emoji or 'no caption'}]"
    if poll := message.poll:
        return f"[Poll: {poll.question} Options: {'; '.join(o.text for o in poll.options)}]"
    if checklist := message.checklist:
        tasks = (f"[{'x' if t.completion_date else ' '}] {t.text}" for t in checklist.tasks)
        return "\n".join([f"[Checklist: {checklist.title}]", *tasks])
    if message.dice:
        return f"[Dice: {message.dice.emoji} {message.dice.value}]"
    for kind in UNREADABLE:
        if getattr(message, kind):
            return f"[Telegram does not let you read this {kind.replace('_', ' ')}]"
    return ""


def _files(message: Message | ExternalReplyInfo) -> tuple[Attachment, ...]:
    holders = [message.model_dump(include={"photo", *FILE_NAMES}, exclude_none=True)]
    if isinstance(message, Message):
        holders += all_blocks(_rich_blocks(message))
    return tuple(filter(None, map(_file_in, holders)))


def _file_in(holder: Json) -> Attachment | None:
    """The first only, since an animation is also given as a document."""
    if sizes := holder.get("photo"):
        largest = max(sizes, key=lambda size: size["width"])
        return Attachment(largest["file_id"], "photo.jpg", largest.get("file_size", 0))
    for kind, usual_name in FILE_NAMES.items():
        if file := holder.get(kind):
            name = file.get("file_name") or usual_name
            return Attachment(file["file_id"], name, file.get("file_size", 0), "voice" in kind)
    return None
