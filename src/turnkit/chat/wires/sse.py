"""Server-sent events, as model APIs really send them."""

import codecs


class Frames:
    """Splits a body into the data of its events. A body with no events is one frame."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._stray: list[bytes] | None = []
        """The lines so far, until one shows that this is an event stream."""
        self._after_cr = False
        """Whether the last chunk ended in a CR, which ends a line with or without an LF."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames that `chunk` completes. An empty chunk ends the body."""
        ended = not chunk
        if self._after_cr:
            self._after_cr, chunk = False, chunk.removeprefix(b"\n")
        if self._partial or not chunk.endswith(b"\n"):
            self._after_cr = chunk.endswith(b"\r")
            cut = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if not (ended or cut):
                self._partial.append(chunk)
                return []
            rest = chunk[cut:]
            chunk = b"".join((*self._partial, chunk[:cut]))
            self._partial = [rest] if rest else []
        if chunk[:6] == b"data: " and not self._data and b"\r" not in chunk:
            events = chunk[6:].split(b"\n\ndata: ")
            if chunk[-2:] == b"\n\n" and chunk.count(b"\n") == 2 * len(events):
                self._stray = None  # Each event is one line, as nearly always.
                return list(filter(None, map(bytes.strip, events)))
        if self._stray == []:
            chunk = chunk.removeprefix(codecs.BOM_UTF8)

        frames, data = [], self._data
        for line in (chunk + b"\n\n" if ended else chunk).splitlines():
            if not line:
                if data:
                    frames.append(b"\n".join(data))
                    data.clear()
            elif line[:5] == b"data:":
                self._stray = None
                line = line[5:].strip()
                # Some servers leave out the blank line. No JSON has these two in a row.
                if data and data[-1].endswith(b"}") and line.startswith((b"{", b"[")):
                    frames.append(b"\n".join(data))
                    data.clear()
                if line:
                    data.append(line)
            elif line[:6] == b"error:":  # A field of llama.cpp's own.
                frames.append(b'{"error":%b}' % line[6:])
            elif self._stray is not None and not line.startswith(
                (b":", b"event:", b"id:", b"retry:")
            ):
                self._stray.append(line)
        if ended and self._stray:
            frames.append(b"\n".join(self._stray))
        return frames
