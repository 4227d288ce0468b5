"""The names that other agents have for our tools."""

OUR_NAMES = {
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "read_file": "read",
    "write_file": "write",
    "edit_file": "edit",
    "multiedit": "edit",
    "notebookedit": "edit",
    "notebookread": "read",
    "search_files": "grep",
    "shell": "bash",
    "task": "delegate",
    "agent": "delegate",
    "todowrite": "todo",
    "askuserquestion": "ask_user",
}
CLAUDE_NAMES = {
    "web_fetch": "WebFetch",
    "web_search": "WebSearch",
    "delegate": "Agent",
    "todo": "TodoWrite",
    "ask_user": "AskUserQuestion",
}


def our_name(name: str) -> str:
    """As a permission rule would name it. `mcp__db` is all of that server's tools."""
    if name == "mcp__*":
        return "*__*"
    if name.startswith("mcp__"):
        name = name.removeprefix("mcp__")
        name += "" if "__" in name else "__*"
    return OUR_NAMES.get(name.lower(), name.lower())


def claude_name(name: str) -> str:
    return f"mcp__{name}" if "__" in name else CLAUDE_NAMES.get(name, name.capitalize())
