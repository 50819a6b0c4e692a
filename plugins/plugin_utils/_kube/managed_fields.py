"""Takes `managedFields` out of a list before it is parsed. They are half of a pod, and the API cannot omit them."""

# Quotes within JSON strings are escaped, so no value can imitate these.
_START = b',"managedFields":['
_END_OF_METADATA = b']},"spec":'
_END_OF_FIELD = b'],"'


def without_managed_fields(document: bytes) -> bytes:
    """The API server writes them last in each object's metadata. JSON that is laid out otherwise is left as it is."""
    first, *rest = document.split(_START)
    pieces = [first]
    for piece in rest:
        end = piece.find(_END_OF_METADATA)
        if end < 0 or piece.find(_END_OF_FIELD, 0, end) >= 0:
            return document
        pieces.append(piece[end + len(b"]") :])
    return b"".join(pieces)
