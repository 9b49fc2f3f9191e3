"""The bookmark: what leads from a partition's committed offset to its snapshot.

It is the metadata of that offset, so the two commit together. A snapshot may be older than the offset: the input
between them is scored again, silently, which rebuilds the same state.
"""

import msgspec

from detector.errors import MessageError

FORMAT = 2


class Bookmark(msgspec.Struct, frozen=True, kw_only=True):
    """The first four fields after the version locate the index of sections, or in format 1 the whole snapshot."""

    format_version: int = FORMAT
    snapshot: str
    partition: int
    """Of the state topic, as is the offset of the first chunk."""
    offset: int
    chunks: int
    input_offset: int
    """The first message that the snapshot does not include."""
    labels_offset: int
    model_version: int

    @classmethod
    def parse(cls, metadata: str) -> "Bookmark":
        try:
            bookmark = msgspec.json.decode(metadata, type=cls)
        except msgspec.DecodeError as error:
            raise MessageError(f"the group's offsets were not committed by driftgate: {error}") from error
        if not 1 <= bookmark.format_version <= FORMAT:
            raise MessageError(
                f"state of format {bookmark.format_version}, and this driftgate reads {FORMAT}; upgrade it"
            )
        return bookmark

    def text(self) -> str:
        return msgspec.json.encode(self).decode()
