"""WhatsApp's messages, as the core's."""

import base64
import re
from datetime import UTC, datetime

from neonize.proto.Neonize_pb2 import JID, Device
from neonize.proto.Neonize_pb2 import Message as Event
from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import ContextInfo, Message

from crabtalk.channels.adapter import Address, Attachment, Incoming, attributed

PHONE = "s.whatsapp.net"
HIDDEN = "lid"
GROUP = "g.us"
POLLS = ("pollCreationMessage", "pollCreationMessageV2", "pollCreationMessageV3")
FILE_NAMES = {
    "imageMessage": "picture.jpg",
    "audioMessage": "voice.ogg",
    "videoMessage": "video.mp4",
    "ptvMessage": "video.mp4",
    "documentMessage": "file",
}


def incoming(event: Event, sender: JID, me: Device) -> Incoming | None:
    """`sender` is the phone number, where that is known."""
    source, message = event.Info.MessageSource, event.Message
    chat = source.Chat
    ours = {_jid_text(me.JID), _jid_text(me.LID)}
    # What the account's holder writes to other people is none of the agent's business.
    if (source.IsFromMe or _jid_text(sender) in ours) and _jid_text(chat) not in ours:
        return None
    if chat.Server not in (PHONE, HIDDEN, GROUP):
        return None
    person = sender.User if sender.Server == PHONE else _jid_text(sender)
    edit_of = ""
    if message.protocolMessage.HasField("editedMessage"):
        edit_of = f"{person}:{message.protocolMessage.key.ID}"
        message = message.protocolMessage.editedMessage
    elif event.IsEdit:
        return None
    context = _context(message)
    text = _text_of(message)
    replies_to_us = _without_device(context.participant) in ours
    earlier = _text_of(context.quotedMessage)
    quoted = ""
    if context.HasField("quotedMessage") and not replies_to_us:
        quoted = attributed(_without_device(context.participant).removesuffix(f"@{PHONE}"), earlier)
    if context.isForwarded:  # Somebody else's words, and so never a command.
        text, quoted = "", attributed("somebody", text)
    mention = "|".join(f"@{jid.User}\\b ?" for jid in (me.JID, me.LID) if jid.User)
    return Incoming(
        id=f"{person}:{event.Info.ID}",
        address=Address(_jid_text(chat) if chat.Server == GROUP else person),
        private=chat.Server != GROUP,
        sender=person,
        name=event.Info.Pushname,
        text=re.sub(mention, "", text).strip() or text,
        addressed=replies_to_us
        or any(_without_device(jid) in ours for jid in context.mentionedJID),
        quoted=quoted,
        quoted_bot=earlier if replies_to_us else "",
        edit_of=edit_of,
        attachments=_files(message),
        quoted_files=() if replies_to_us else _files(context.quotedMessage),
    )


def _jid_text(jid: JID) -> str:
    return f"{jid.User}@{jid.Server}"


def _without_device(jid: str) -> str:
    """Without the number of the device."""
    return re.sub(r":\d+@", "@", jid)


def _context(message: Message) -> ContextInfo:
    parts = (part for _, part in message.ListFields() if hasattr(part, "contextInfo"))
    return next((part.contextInfo for part in parts), ContextInfo())


def _text_of(message: Message) -> str:
    if message.HasField("locationMessage"):
        place = message.locationMessage
        name = ", ".join(filter(None, [place.name, place.address]))
        named = f" ({name})" if name else ""
        return f"[Location: {place.degreesLatitude}, {place.degreesLongitude}{named}]"
    if message.HasField("liveLocationMessage"):
        live = message.liveLocationMessage
        return f"[Location: {live.degreesLatitude}, {live.degreesLongitude}] {live.caption}".strip()
    if contacts := message.contactsArrayMessage.contacts:
        return "\n".join(f"[Contact: {contact.vcard}]" for contact in contacts)
    if message.HasField("stickerMessage"):
        return "[Sticker]"
    if message.HasField("eventMessage"):
        event = message.eventMessage
        start = datetime.fromtimestamp(event.startTime, UTC)
        return f"[Event: {event.name}, {start:%Y-%m-%d %H:%M} UTC] {event.description}".strip()
    for kind in POLLS:
        if message.HasField(kind):
            poll = getattr(message, kind)
            return f"[Poll: {poll.name} Options: {'; '.join(o.optionName for o in poll.options)}]"
    if message.HasField("contactMessage"):
        return f"[Contact: {message.contactMessage.vcard}]"
    captions = (getattr(getattr(message, kind), "caption", "") for kind in FILE_NAMES)
    return str(message.conversation or message.extendedTextMessage.text or "".join(captions))


def _files(message: Message) -> tuple[Attachment, ...]:
    return tuple(_file(message, kind) for kind in FILE_NAMES if message.HasField(kind))


def _file(message: Message, kind: str) -> Attachment:
    file = getattr(message, kind)
    alone = Message(**{kind.replace("ptv", "video"): file})
    name = getattr(file, "fileName", "") or FILE_NAMES[kind]
    handle = base64.b64encode(alone.SerializeToString()).decode()
    return Attachment(handle, name, file.fileLength, getattr(file, "PTT", False))
