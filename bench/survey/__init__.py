"""Cases drawn at random, each checked and then timed beside the best peer.

A job is a frozen dataclass derived from `Case`, and a line in `command.JOBS`. A new option is a field and a
line in its `drawn`; a new peer is a `Peer` in its `contest`.
"""
