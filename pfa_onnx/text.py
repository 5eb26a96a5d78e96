"""Text from a user's files, made safe to show."""


def printable(text: str) -> str:
    """Spell out control and invisible characters, with which a tensor's name could drive a terminal or fake a line."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
