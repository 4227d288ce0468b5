"""A subscription as a provider: the person's own `claude` or `codex` makes the model calls.

The program keeps its login to itself. Its own tools are off, and the request's tools are offered
to it over MCP. A call is not run there: it becomes part of the reply, as with any provider, and
the program waits until the next request brings the result.
"""
