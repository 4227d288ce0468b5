"""What a terminal would be left showing of a command's output.

An emulator would wrap long lines, and be too slow for a large output, so this follows only the
controls with which programs redraw their lines. Colours and all other sequences are dropped.
"""

import re

CONTROL = re.compile(
    rb"(\r|\x08|\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"
    rb"|\x1b[()][0-~]|\x1b[78=>Mc]|\x07)"
)
UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\x07\x1b\n]{0,2000}\x1b?|[()])?\Z")
COLOUR = re.compile(rb"\x1b\[[0-9;:]{0,64}m")
ROWS = 100
MAX_SCREEN_BYTES = 1 << 17


class Terminal:
    """Holds the last lines, which may still be redrawn, and passes on those above them."""

    def __init__(self) -> None:
        self._lines = [b""]
        self._row = 0
        self._at_start = False
        """Whether the cursor has gone back, so that the next text replaces the line."""
        self._unfinished = b""
        self._is_binary = False
        """In UTF-16 and in binary data, a byte that looks like a control is none."""

    @property
    def screen(self) -> bytes:
        return b"\n".join(self._lines)

    def feed(self, data: bytes) -> bytes:
        """Returns what has scrolled off the screen."""
        data, self._unfinished = self._unfinished + data, b""
        self._is_binary = self._is_binary or b"\0" in data
        if self._is_binary:
            gone, self._lines, self._row = self.screen + data, [b""], 0
            return gone
        if b"\x1b" in data:
            if cut := UNFINISHED.search(data, max(len(data) - 2100, 0)):
                data, self._unfinished = data[: cut.start()], cut[0]
            data = COLOUR.sub(b"", data)
        if any(control in data for control in (b"\r", b"\x08", b"\x1b", b"\x07")):
            for index, part in enumerate(CONTROL.split(data.replace(b"\r\n", b"\n"))):
                if index % 2:
                    self._control(part)
                elif part:
                    self._text(part)
        else:
            self._text(data)
        return self._scroll()

    def _text(self, text: bytes) -> None:
        while True:
            line, newline, text = text.partition(b"\n")
            if line:
                kept = b"" if self._at_start else self._lines[self._row]
                self._lines[self._row], self._at_start = kept + line, False
            if not newline:
                return
            if self._row == len(self._lines) - 1:
                self._lines += text.rsplit(b"\n", ROWS + 1)  # Its first may be many lines.
                self._row, self._at_start = len(self._lines) - 1, False
                return
            self._row, self._at_start = self._row + 1, True

    def _control(self, code: bytes) -> None:
        is_sequence = code.startswith(b"\x1b[")
        letter = code[-1:] if is_sequence else code
        number = int(code[2:-1]) if is_sequence and code[2:-1].isdigit() else 0
        count = max(number, 1)
        if letter == b"\r" or (letter == b"G" and count == 1):
            self._at_start = True
        elif letter in (b"\x08", b"D"):
            self._back(count)
        elif letter in (b"A", b"F", b"\x1bM"):
            self._row, self._at_start = max(self._row - count, 0), True
        elif letter in (b"B", b"E"):
            self._row, self._at_start = min(self._row + count, len(self._lines) - 1), True
        elif letter == b"K" and (self._at_start or number):
            self._lines[self._row] = b""
        elif letter == b"J" and not number:
            del self._lines[self._row + 1 :]
            if self._at_start:
                self._lines[self._row] = b""

    def _back(self, count: int) -> None:
        line = self._lines[self._row]
        end = line[-4 * count :].decode(errors="surrogateescape")
        length = len(line) - len(end[-count:].encode(errors="surrogateescape"))
        if length:
            self._lines[self._row] = line[:length]
        else:
            self._at_start = True

    def _scroll(self) -> bytes:
        if sum(map(len, self._lines[-ROWS:])) > MAX_SCREEN_BYTES:
            gone, self._lines, self._row, self._at_start = self.screen, [b""], 0, False
            return gone
        count = max(len(self._lines) - ROWS, 0)
        gone = b"".join(line + b"\n" for line in self._lines[:count])
        del self._lines[:count]
        self._row = max(self._row - count, 0)
        return gone
