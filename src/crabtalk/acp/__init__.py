"""Editors, through the Agent Client Protocol (ACP). See docs/guides/editors.md."""
