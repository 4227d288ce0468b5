"""Stands in for the Go library under neonize, whose Python client and protobuf types are real.

It works in this process only: another would dial WhatsApp itself.
"""

import hashlib
import itertools
import queue
from pathlib import Path

import pytest

from tests.fakes.channels import Platform, Shown

ME, MY_HIDDEN_ID, PHONE = "15550004242", "904242", "s.whatsapp.net"


def filled(message):
    """With a zero in each required field that has no value, as the Go side sends it."""
    for field in message.DESCRIPTOR.fields:
        if not field.is_repeated and (field.is_required or message.HasField(field.name)):
            if field.message_type:
                getattr(message, field.name).SetInParent()
                filled(getattr(message, field.name))
            elif not message.HasField(field.name):
                setattr(message, field.name, field.default_value)
    return message


def jid(written):
    user, _, server = written.partition("@")
    return {"User": user, "Server": server or PHONE}


class FakeWhatsApp(Platform):
    name = "whatsapp"
    can = frozenset({"private", "groups", "typing"})
    people = ("15550000101", "15550000102", "15550000103", "15550000104")
    group = "120363000000000001@g.us"
    in_process = True

    def __enter__(self):
        from neonize.aioze import client
        from neonize.proto import Neonize_pb2

        self.types, self.is_linked, self.hidden = Neonize_pb2, True, {}
        self._events, self._stopped = queue.SimpleQueue(), set()
        self._ids, self._files, self._clients = itertools.count(1), {}, set()
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(client, "gocode", self)
        return self

    def __exit__(self, *_):
        self._stopped |= self._clients
        self._patch.undo()

    def prepare(self, home):
        home.channels.mkdir(exist_ok=True)
        (home.channels / "whatsapp-device.db").touch()
        (home.channels / "whatsapp.number").write_text(ME)

    def addresses(self):
        return ""

    def say(self, sender, text, *, address="", mention=False, file=None, context=(), **source):
        """A file without a name is a voice note."""
        number, context = str(next(self._ids)), dict(context)
        if mention:
            text, context["mentionedJID"] = f"@{MY_HIDDEN_ID} {text}", [f"{MY_HIDDEN_ID}@lid"]
        message = {"extendedTextMessage": {"text": text, "contextInfo": context}}
        if file:
            self._files[number] = file[1]
            about = {"fileName": file[0], "fileLength": len(file[1]), "directPath": number}
            message = {"documentMessage": {"caption": text, "contextInfo": context, **about}}
            if not file[0]:
                message = {"audioMessage": {"PTT": True, "directPath": number}}
        place = {"Chat": jid(address or sender), "Sender": jid(sender), "IsGroup": bool(address)}
        if address == self.group:  # Groups hide their members' numbers.
            place |= {"Sender": jid(f"9{sender}@lid"), "SenderAlt": jid(sender)}
        info = {"ID": number, "Pushname": f"P{sender}", "MessageSource": place | source}
        return self.push(self.types.Message(Info=info, Message=message))

    def redeliver(self, said):
        self.push(said)

    def edit(self, said, text):
        change = {
            "type": "MESSAGE_EDIT",
            "key": {"ID": said.Info.ID},
            "editedMessage": {"conversation": text},
        }
        event = self.types.Message(Info=said.Info, IsEdit=True, Message={"protocolMessage": change})
        event.Info.ID = str(next(self._ids))
        self.push(event)

    def push(self, event):
        self._events.put(filled(event))
        return event

    def Neonize(self, keys, client, *arguments):
        from neonize.events import EVENT_TO_INT

        on_code, _, on_event, _, wanted = arguments[4:9]
        self._clients.add(client)

        def tell(event):
            if (code := EVENT_TO_INT[type(event)]) in wanted.raw:
                on_event(client, content := event.SerializeToString(), len(content), code)

        if Path(keys.decode()).stat().st_size == 0 and not self.is_linked:
            on_code(client, b"2@reference,noise,identity,secret")
            self.is_linked = True
        tell(self.types.Connected(status=True))
        while client not in self._stopped:
            try:
                tell(self._events.get(timeout=0.01))
            except queue.Empty:
                continue
        return b""

    def Stop(self, client):
        self._stopped.add(client)

    def GetMe(self, client):
        me = self.types.Device(JID=jid(ME) | {"Device": 3}, LID=jid(f"{MY_HIDDEN_ID}@lid"))
        return self._reply(client, me)

    def GetPNFromLID(self, client, hidden, size):
        known = self.hidden.get(self.types.JID.FromString(hidden).User, "")
        return self._reply(client, self.types.GetJIDFromStoreReturnFunction(Jid=jid(known)))

    def SendChatPresence(self, client, to, size, state, media):
        self.typed_in.append(self._address(to))
        return b""

    def Upload(self, client, content, size, kind):
        self._files[place := str(next(self._ids))] = content
        stored = {"DirectPath": place, "FileLength": size, "MediaKey": bytes([kind])}
        stored["FileSHA256"] = hashlib.sha256(content).digest()
        return self._reply(client, self.types.UploadReturnFunction(UploadResponse=stored))

    def DownloadAny(self, client, message, size):
        [(_, file)] = self._message(message).ListFields()
        found = self.types.DownloadReturnFunction(Binary=self._files[file.directPath])
        return self._reply(client, found)

    def SendMessage(self, client, to, _, message, size):
        outcome = self.types.SendMessageReturnFunction
        if self.trouble and self.trouble.pop(0):
            return self._reply(client, outcome(Error="websocket not connected"))
        [(field, part)] = self._message(message).ListFields()
        shown = Shown(self._address(to), form=field.name)
        if field.name == "conversation":
            shown.text = part
        else:
            shown.file = (getattr(part, "fileName", ""), self._files[part.directPath])
            kind = {"imageMessage": 0, "audioMessage": 2, "documentMessage": 3}[field.name]
            sums = (bytes([kind]), hashlib.sha256(shown.file[1]).digest())
            self.faults += ["it cannot be decrypted"] * ((part.mediaKey, part.fileSHA256) != sums)
        self.shown.append(shown)
        return self._reply(client, outcome(SendResponse={"ID": str(next(self._ids))}))

    def _message(self, content):
        from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import Message

        return Message.FromString(content)

    def _address(self, content):
        to = self.types.JID.FromString(content)
        return f"{to.User}@{to.Server}".removesuffix(f"@{PHONE}")

    def _reply(self, client, message):
        self.faults += ["Go would panic: there is no such client"] * (client not in self._clients)
        return filled(message).SerializeToString()
