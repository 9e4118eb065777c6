"""Reading what W&B has recorded offline."""

from wandb.proto.wandb_internal_pb2 import Record


def offline_records(path):
    """The records of a .wandb file: a 7-byte header, then LevelDB's log format in 32 kB blocks."""
    data, at, payload = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if 32768 - at % 32768 < 7:
            at += 32768 - at % 32768
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        payload, at = payload + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(payload)
            payload = b""
