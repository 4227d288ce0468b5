"""Requests that manage agents."""

import msgspec

from crabtalk.agent.errors import Refused
from crabtalk.config.names import DEFAULT_AGENT, EXPLORER, NAME, NAME_ADVICE
from crabtalk.daemon.encoding import settings_in
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb


async def list_agents(daemon: Daemon, request: pb.ListAgentsMsg) -> pb.AgentList:
    return pb.AgentList(agents=[_info(daemon, name) for name in sorted(daemon.config.agents)])


async def get_agent(daemon: Daemon, request: pb.GetAgentMsg) -> pb.AgentInfo:
    return _info(daemon, request.name)


async def create_agent(daemon: Daemon, request: pb.CreateAgentMsg) -> pb.AgentInfo:
    if not NAME.fullmatch(request.name):
        raise Refused(400, f"That cannot name an agent: {NAME_ADVICE}")
    if request.name in daemon.config.agents:
        raise Refused(409, f"The agent {request.name!r} exists already. Update it instead.")
    return await _save(daemon, request.name, request.config)


async def update_agent(daemon: Daemon, request: pb.UpdateAgentMsg) -> pb.AgentInfo:
    _info(daemon, request.name)
    return await _save(daemon, request.name, request.config)


async def delete_agent(daemon: Daemon, request: pb.DeleteAgentMsg) -> None:
    _info(daemon, request.name)
    if request.name in (DEFAULT_AGENT, EXPLORER):
        raise Refused(400, "A built-in agent cannot be deleted.")
    for package in daemon.config.packages:
        if request.name in package.agents:
            raise Refused(400, f"A package brings that agent. Run: crabtalk rm {package.id}")
    await daemon.settings.edit(lambda draft: draft.delete_agent(request.name))
    # A prompt file alone would define the agent again.
    prompt = daemon.home.agent_prompts / f"{request.name}.md"
    if prompt.exists():
        prompt.replace(prompt.with_suffix(".deleted"))
        daemon.settings.reload()


async def _save(daemon: Daemon, name: str, config: str) -> pb.AgentInfo:
    values = settings_in(config)
    # A client sends back what it was shown. Defaults among that are not written in.
    if name in daemon.config.agents:
        shown = msgspec.json.decode(_info(daemon, name).config)
        values = {k: v for k, v in values.items() if k not in shown or shown[k] != v}
    await daemon.settings.edit(lambda draft: draft.set_agent(name, values))
    return _info(daemon, name)


def _info(daemon: Daemon, name: str) -> pb.AgentInfo:
    if name not in daemon.config.agents:
        raise Refused(404, f"There is no agent {name[:80]!r}.")
    agent = daemon.config.agents[name]
    return pb.AgentInfo(
        name=name,
        description=agent.description,
        config=msgspec.json.encode(agent).decode(),
        model=agent.model or None,
        max_iterations=agent.max_iterations,
        thinking=agent.thinking,
        members=agent.members,
        skills=agent.skills,
        mcps=agent.mcps,
        compact_threshold=agent.compact_threshold,
        compact_tool_max_len=agent.compact_tool_max_len,
    )
