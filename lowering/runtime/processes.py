"""What processes do together outside a compiled program. A lone process is a group of one."""

from lowering.runtime import client


def process_index() -> int:
    group = client.group()
    return 0 if group is None else group.member.index


def process_count() -> int:
    group = client.group()
    return 1 if group is None else group.member.count


def share(name: str, text: str) -> list[str]:
    """The `text` of every process, in their order. All must call this with the same `name`.

    If one has died or finished, this process ends instead of waiting for it.
    """
    if (group := client.group()) is None:
        return [text]
    client.check_not_forked()
    return group.share(name, text)


def barrier(name: str) -> None:
    """Wait until every process has called this with the same `name`."""
    share(name, "")
