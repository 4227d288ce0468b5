from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AgentEventKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TEXT_DELTA: _ClassVar[AgentEventKind]
    THINKING_DELTA: _ClassVar[AgentEventKind]
    TOOL_START: _ClassVar[AgentEventKind]
    TOOL_RESULT: _ClassVar[AgentEventKind]
    TOOLS_COMPLETE: _ClassVar[AgentEventKind]
    DONE: _ClassVar[AgentEventKind]
    TASK: _ClassVar[AgentEventKind]

class ResourceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RESOURCE_KIND_UNKNOWN: _ClassVar[ResourceKind]
    PROVIDER: _ClassVar[ResourceKind]
    MCP: _ClassVar[ResourceKind]
    SKILL: _ClassVar[ResourceKind]

class SourceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SOURCE_KIND_UNKNOWN: _ClassVar[SourceKind]
    LOCAL: _ClassVar[SourceKind]
    PACKAGE: _ClassVar[SourceKind]
    EXTERNAL: _ClassVar[SourceKind]

class ProviderKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROVIDER_KIND_UNKNOWN: _ClassVar[ProviderKind]
    OPENAI: _ClassVar[ProviderKind]
    ANTHROPIC: _ClassVar[ProviderKind]
    GOOGLE: _ClassVar[ProviderKind]
    BEDROCK: _ClassVar[ProviderKind]
    OLLAMA: _ClassVar[ProviderKind]
    AZURE: _ClassVar[ProviderKind]
    LLAMA_CPP: _ClassVar[ProviderKind]
TEXT_DELTA: AgentEventKind
THINKING_DELTA: AgentEventKind
TOOL_START: AgentEventKind
TOOL_RESULT: AgentEventKind
TOOLS_COMPLETE: AgentEventKind
DONE: AgentEventKind
TASK: AgentEventKind
RESOURCE_KIND_UNKNOWN: ResourceKind
PROVIDER: ResourceKind
MCP: ResourceKind
SKILL: ResourceKind
SOURCE_KIND_UNKNOWN: SourceKind
LOCAL: SourceKind
PACKAGE: SourceKind
EXTERNAL: SourceKind
PROVIDER_KIND_UNKNOWN: ProviderKind
OPENAI: ProviderKind
ANTHROPIC: ProviderKind
GOOGLE: ProviderKind
BEDROCK: ProviderKind
OLLAMA: ProviderKind
AZURE: ProviderKind
LLAMA_CPP: ProviderKind

class ClientMessage(_message.Message):
    __slots__ = ("send", "stream", "reply_to_ask", "sessions", "kill", "compact", "list_conversations", "list_providers", "set_provider", "delete_provider", "set_active_model", "list_provider_presets", "list_mcps", "check_mcp", "set_editor_mcps", "set_local_mcps", "list_agents", "get_agent", "create_agent", "update_agent", "delete_agent", "install_package", "uninstall_package", "list_packages", "list_skills", "start_service", "stop_service", "service_logs", "create_cron", "delete_cron", "list_crons", "ping", "get_config", "reload", "get_stats", "subscribe_events", "set_enabled", "list_models", "search_hub", "hello", "approve", "cancel", "steer", "attach", "get_session", "stop", "list_approvals", "undo", "audit", "get_usage", "list_memory", "get_memory", "search_memory", "forget_memory", "restore_memory", "search_sessions", "pin_memory", "save_memory", "list_outbox", "watch_outbox", "confirm", "run_cron", "cron_history", "open_dashboard", "reserve_spending", "settle_spending", "edit_cron", "rename", "delete_session", "redo", "list_trash", "restore_trash", "empty_trash", "list_commands", "run_command", "list_turns", "rewind", "fork", "get_diff", "start_task", "list_tasks", "get_task", "watch_task", "steer_task", "cancel_task", "open_batch", "delete_tasks")
    SEND_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    REPLY_TO_ASK_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    KILL_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    LIST_CONVERSATIONS_FIELD_NUMBER: _ClassVar[int]
    LIST_PROVIDERS_FIELD_NUMBER: _ClassVar[int]
    SET_PROVIDER_FIELD_NUMBER: _ClassVar[int]
    DELETE_PROVIDER_FIELD_NUMBER: _ClassVar[int]
    SET_ACTIVE_MODEL_FIELD_NUMBER: _ClassVar[int]
    LIST_PROVIDER_PRESETS_FIELD_NUMBER: _ClassVar[int]
    LIST_MCPS_FIELD_NUMBER: _ClassVar[int]
    CHECK_MCP_FIELD_NUMBER: _ClassVar[int]
    SET_EDITOR_MCPS_FIELD_NUMBER: _ClassVar[int]
    SET_LOCAL_MCPS_FIELD_NUMBER: _ClassVar[int]
    LIST_AGENTS_FIELD_NUMBER: _ClassVar[int]
    GET_AGENT_FIELD_NUMBER: _ClassVar[int]
    CREATE_AGENT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_AGENT_FIELD_NUMBER: _ClassVar[int]
    DELETE_AGENT_FIELD_NUMBER: _ClassVar[int]
    INSTALL_PACKAGE_FIELD_NUMBER: _ClassVar[int]
    UNINSTALL_PACKAGE_FIELD_NUMBER: _ClassVar[int]
    LIST_PACKAGES_FIELD_NUMBER: _ClassVar[int]
    LIST_SKILLS_FIELD_NUMBER: _ClassVar[int]
    START_SERVICE_FIELD_NUMBER: _ClassVar[int]
    STOP_SERVICE_FIELD_NUMBER: _ClassVar[int]
    SERVICE_LOGS_FIELD_NUMBER: _ClassVar[int]
    CREATE_CRON_FIELD_NUMBER: _ClassVar[int]
    DELETE_CRON_FIELD_NUMBER: _ClassVar[int]
    LIST_CRONS_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    GET_CONFIG_FIELD_NUMBER: _ClassVar[int]
    RELOAD_FIELD_NUMBER: _ClassVar[int]
    GET_STATS_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIBE_EVENTS_FIELD_NUMBER: _ClassVar[int]
    SET_ENABLED_FIELD_NUMBER: _ClassVar[int]
    LIST_MODELS_FIELD_NUMBER: _ClassVar[int]
    SEARCH_HUB_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    APPROVE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    STEER_FIELD_NUMBER: _ClassVar[int]
    ATTACH_FIELD_NUMBER: _ClassVar[int]
    GET_SESSION_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    LIST_APPROVALS_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    GET_USAGE_FIELD_NUMBER: _ClassVar[int]
    LIST_MEMORY_FIELD_NUMBER: _ClassVar[int]
    GET_MEMORY_FIELD_NUMBER: _ClassVar[int]
    SEARCH_MEMORY_FIELD_NUMBER: _ClassVar[int]
    FORGET_MEMORY_FIELD_NUMBER: _ClassVar[int]
    RESTORE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    SEARCH_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    PIN_MEMORY_FIELD_NUMBER: _ClassVar[int]
    SAVE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    LIST_OUTBOX_FIELD_NUMBER: _ClassVar[int]
    WATCH_OUTBOX_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    RUN_CRON_FIELD_NUMBER: _ClassVar[int]
    CRON_HISTORY_FIELD_NUMBER: _ClassVar[int]
    OPEN_DASHBOARD_FIELD_NUMBER: _ClassVar[int]
    RESERVE_SPENDING_FIELD_NUMBER: _ClassVar[int]
    SETTLE_SPENDING_FIELD_NUMBER: _ClassVar[int]
    EDIT_CRON_FIELD_NUMBER: _ClassVar[int]
    RENAME_FIELD_NUMBER: _ClassVar[int]
    DELETE_SESSION_FIELD_NUMBER: _ClassVar[int]
    REDO_FIELD_NUMBER: _ClassVar[int]
    LIST_TRASH_FIELD_NUMBER: _ClassVar[int]
    RESTORE_TRASH_FIELD_NUMBER: _ClassVar[int]
    EMPTY_TRASH_FIELD_NUMBER: _ClassVar[int]
    LIST_COMMANDS_FIELD_NUMBER: _ClassVar[int]
    RUN_COMMAND_FIELD_NUMBER: _ClassVar[int]
    LIST_TURNS_FIELD_NUMBER: _ClassVar[int]
    REWIND_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    GET_DIFF_FIELD_NUMBER: _ClassVar[int]
    START_TASK_FIELD_NUMBER: _ClassVar[int]
    LIST_TASKS_FIELD_NUMBER: _ClassVar[int]
    GET_TASK_FIELD_NUMBER: _ClassVar[int]
    WATCH_TASK_FIELD_NUMBER: _ClassVar[int]
    STEER_TASK_FIELD_NUMBER: _ClassVar[int]
    CANCEL_TASK_FIELD_NUMBER: _ClassVar[int]
    OPEN_BATCH_FIELD_NUMBER: _ClassVar[int]
    DELETE_TASKS_FIELD_NUMBER: _ClassVar[int]
    send: SendMsg
    stream: StreamMsg
    reply_to_ask: ReplyToAsk
    sessions: Sessions
    kill: KillMsg
    compact: CompactMsg
    list_conversations: ListConversationsMsg
    list_providers: ListProvidersMsg
    set_provider: SetProviderMsg
    delete_provider: DeleteProviderMsg
    set_active_model: SetActiveModelMsg
    list_provider_presets: ListProviderPresetsMsg
    list_mcps: ListMcpsMsg
    check_mcp: CheckMcpMsg
    set_editor_mcps: SetEditorMcpsMsg
    set_local_mcps: SetLocalMcpsMsg
    list_agents: ListAgentsMsg
    get_agent: GetAgentMsg
    create_agent: CreateAgentMsg
    update_agent: UpdateAgentMsg
    delete_agent: DeleteAgentMsg
    install_package: InstallPackageMsg
    uninstall_package: UninstallPackageMsg
    list_packages: ListPackagesMsg
    list_skills: ListSkillsMsg
    start_service: StartServiceMsg
    stop_service: StopServiceMsg
    service_logs: ServiceLogsMsg
    create_cron: CreateCronMsg
    delete_cron: DeleteCronMsg
    list_crons: ListCronsMsg
    ping: Ping
    get_config: GetConfig
    reload: ReloadMsg
    get_stats: GetStats
    subscribe_events: SubscribeEvents
    set_enabled: SetEnabledMsg
    list_models: ListModelsMsg
    search_hub: SearchHubMsg
    hello: Hello
    approve: ApproveMsg
    cancel: CancelMsg
    steer: SteerMsg
    attach: AttachMsg
    get_session: GetSessionMsg
    stop: StopMsg
    list_approvals: ListApprovalsMsg
    undo: UndoMsg
    audit: AuditMsg
    get_usage: GetUsageMsg
    list_memory: ListMemoryMsg
    get_memory: GetMemoryMsg
    search_memory: SearchMemoryMsg
    forget_memory: ForgetMemoryMsg
    restore_memory: RestoreMemoryMsg
    search_sessions: SearchSessionsMsg
    pin_memory: PinMemoryMsg
    save_memory: SaveMemoryMsg
    list_outbox: ListOutboxMsg
    watch_outbox: WatchOutboxMsg
    confirm: ConfirmMsg
    run_cron: RunCronMsg
    cron_history: CronHistoryMsg
    open_dashboard: OpenDashboardMsg
    reserve_spending: ReserveSpendingMsg
    settle_spending: SettleSpendingMsg
    edit_cron: EditCronMsg
    rename: RenameMsg
    delete_session: DeleteSessionMsg
    redo: UndoMsg
    list_trash: ListTrashMsg
    restore_trash: RestoreTrashMsg
    empty_trash: EmptyTrashMsg
    list_commands: ListCommandsMsg
    run_command: RunCommandMsg
    list_turns: ListTurnsMsg
    rewind: RewindMsg
    fork: ForkMsg
    get_diff: GetDiffMsg
    start_task: StartTaskMsg
    list_tasks: ListTasksMsg
    get_task: TaskRef
    watch_task: TaskRef
    steer_task: SteerTaskMsg
    cancel_task: TaskRef
    open_batch: OpenBatchMsg
    delete_tasks: DeleteTasksMsg
    def __init__(self, send: _Optional[_Union[SendMsg, _Mapping]] = ..., stream: _Optional[_Union[StreamMsg, _Mapping]] = ..., reply_to_ask: _Optional[_Union[ReplyToAsk, _Mapping]] = ..., sessions: _Optional[_Union[Sessions, _Mapping]] = ..., kill: _Optional[_Union[KillMsg, _Mapping]] = ..., compact: _Optional[_Union[CompactMsg, _Mapping]] = ..., list_conversations: _Optional[_Union[ListConversationsMsg, _Mapping]] = ..., list_providers: _Optional[_Union[ListProvidersMsg, _Mapping]] = ..., set_provider: _Optional[_Union[SetProviderMsg, _Mapping]] = ..., delete_provider: _Optional[_Union[DeleteProviderMsg, _Mapping]] = ..., set_active_model: _Optional[_Union[SetActiveModelMsg, _Mapping]] = ..., list_provider_presets: _Optional[_Union[ListProviderPresetsMsg, _Mapping]] = ..., list_mcps: _Optional[_Union[ListMcpsMsg, _Mapping]] = ..., check_mcp: _Optional[_Union[CheckMcpMsg, _Mapping]] = ..., set_editor_mcps: _Optional[_Union[SetEditorMcpsMsg, _Mapping]] = ..., set_local_mcps: _Optional[_Union[SetLocalMcpsMsg, _Mapping]] = ..., list_agents: _Optional[_Union[ListAgentsMsg, _Mapping]] = ..., get_agent: _Optional[_Union[GetAgentMsg, _Mapping]] = ..., create_agent: _Optional[_Union[CreateAgentMsg, _Mapping]] = ..., update_agent: _Optional[_Union[UpdateAgentMsg, _Mapping]] = ..., delete_agent: _Optional[_Union[DeleteAgentMsg, _Mapping]] = ..., install_package: _Optional[_Union[InstallPackageMsg, _Mapping]] = ..., uninstall_package: _Optional[_Union[UninstallPackageMsg, _Mapping]] = ..., list_packages: _Optional[_Union[ListPackagesMsg, _Mapping]] = ..., list_skills: _Optional[_Union[ListSkillsMsg, _Mapping]] = ..., start_service: _Optional[_Union[StartServiceMsg, _Mapping]] = ..., stop_service: _Optional[_Union[StopServiceMsg, _Mapping]] = ..., service_logs: _Optional[_Union[ServiceLogsMsg, _Mapping]] = ..., create_cron: _Optional[_Union[CreateCronMsg, _Mapping]] = ..., delete_cron: _Optional[_Union[DeleteCronMsg, _Mapping]] = ..., list_crons: _Optional[_Union[ListCronsMsg, _Mapping]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ..., get_config: _Optional[_Union[GetConfig, _Mapping]] = ..., reload: _Optional[_Union[ReloadMsg, _Mapping]] = ..., get_stats: _Optional[_Union[GetStats, _Mapping]] = ..., subscribe_events: _Optional[_Union[SubscribeEvents, _Mapping]] = ..., set_enabled: _Optional[_Union[SetEnabledMsg, _Mapping]] = ..., list_models: _Optional[_Union[ListModelsMsg, _Mapping]] = ..., search_hub: _Optional[_Union[SearchHubMsg, _Mapping]] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., approve: _Optional[_Union[ApproveMsg, _Mapping]] = ..., cancel: _Optional[_Union[CancelMsg, _Mapping]] = ..., steer: _Optional[_Union[SteerMsg, _Mapping]] = ..., attach: _Optional[_Union[AttachMsg, _Mapping]] = ..., get_session: _Optional[_Union[GetSessionMsg, _Mapping]] = ..., stop: _Optional[_Union[StopMsg, _Mapping]] = ..., list_approvals: _Optional[_Union[ListApprovalsMsg, _Mapping]] = ..., undo: _Optional[_Union[UndoMsg, _Mapping]] = ..., audit: _Optional[_Union[AuditMsg, _Mapping]] = ..., get_usage: _Optional[_Union[GetUsageMsg, _Mapping]] = ..., list_memory: _Optional[_Union[ListMemoryMsg, _Mapping]] = ..., get_memory: _Optional[_Union[GetMemoryMsg, _Mapping]] = ..., search_memory: _Optional[_Union[SearchMemoryMsg, _Mapping]] = ..., forget_memory: _Optional[_Union[ForgetMemoryMsg, _Mapping]] = ..., restore_memory: _Optional[_Union[RestoreMemoryMsg, _Mapping]] = ..., search_sessions: _Optional[_Union[SearchSessionsMsg, _Mapping]] = ..., pin_memory: _Optional[_Union[PinMemoryMsg, _Mapping]] = ..., save_memory: _Optional[_Union[SaveMemoryMsg, _Mapping]] = ..., list_outbox: _Optional[_Union[ListOutboxMsg, _Mapping]] = ..., watch_outbox: _Optional[_Union[WatchOutboxMsg, _Mapping]] = ..., confirm: _Optional[_Union[ConfirmMsg, _Mapping]] = ..., run_cron: _Optional[_Union[RunCronMsg, _Mapping]] = ..., cron_history: _Optional[_Union[CronHistoryMsg, _Mapping]] = ..., open_dashboard: _Optional[_Union[OpenDashboardMsg, _Mapping]] = ..., reserve_spending: _Optional[_Union[ReserveSpendingMsg, _Mapping]] = ..., settle_spending: _Optional[_Union[SettleSpendingMsg, _Mapping]] = ..., edit_cron: _Optional[_Union[EditCronMsg, _Mapping]] = ..., rename: _Optional[_Union[RenameMsg, _Mapping]] = ..., delete_session: _Optional[_Union[DeleteSessionMsg, _Mapping]] = ..., redo: _Optional[_Union[UndoMsg, _Mapping]] = ..., list_trash: _Optional[_Union[ListTrashMsg, _Mapping]] = ..., restore_trash: _Optional[_Union[RestoreTrashMsg, _Mapping]] = ..., empty_trash: _Optional[_Union[EmptyTrashMsg, _Mapping]] = ..., list_commands: _Optional[_Union[ListCommandsMsg, _Mapping]] = ..., run_command: _Optional[_Union[RunCommandMsg, _Mapping]] = ..., list_turns: _Optional[_Union[ListTurnsMsg, _Mapping]] = ..., rewind: _Optional[_Union[RewindMsg, _Mapping]] = ..., fork: _Optional[_Union[ForkMsg, _Mapping]] = ..., get_diff: _Optional[_Union[GetDiffMsg, _Mapping]] = ..., start_task: _Optional[_Union[StartTaskMsg, _Mapping]] = ..., list_tasks: _Optional[_Union[ListTasksMsg, _Mapping]] = ..., get_task: _Optional[_Union[TaskRef, _Mapping]] = ..., watch_task: _Optional[_Union[TaskRef, _Mapping]] = ..., steer_task: _Optional[_Union[SteerTaskMsg, _Mapping]] = ..., cancel_task: _Optional[_Union[TaskRef, _Mapping]] = ..., open_batch: _Optional[_Union[OpenBatchMsg, _Mapping]] = ..., delete_tasks: _Optional[_Union[DeleteTasksMsg, _Mapping]] = ...) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ("error", "pong", "response", "stream", "sessions", "compact", "conversation_list", "provider_list", "provider_preset_list", "mcp_list", "agent_info", "agent_list", "hub_event", "package_list", "skill_list", "service_log_output", "cron_info", "cron_list", "config", "stats", "agent_event", "model_list", "hub_package_list", "daemon_info", "session_detail", "approval_list", "undo_result", "audit_list", "usage_report", "memory_list", "memory_entry", "session_matches", "erasure_report", "letter_list", "letter", "cron_run", "cron_run_list", "dashboard_link", "trash_list", "command_list", "command_reply", "spending_grant", "turn_list", "session_info", "diff_result", "background_task", "background_task_list", "batch_info")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_LIST_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_LIST_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_PRESET_LIST_FIELD_NUMBER: _ClassVar[int]
    MCP_LIST_FIELD_NUMBER: _ClassVar[int]
    AGENT_INFO_FIELD_NUMBER: _ClassVar[int]
    AGENT_LIST_FIELD_NUMBER: _ClassVar[int]
    HUB_EVENT_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_LIST_FIELD_NUMBER: _ClassVar[int]
    SKILL_LIST_FIELD_NUMBER: _ClassVar[int]
    SERVICE_LOG_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    CRON_INFO_FIELD_NUMBER: _ClassVar[int]
    CRON_LIST_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    AGENT_EVENT_FIELD_NUMBER: _ClassVar[int]
    MODEL_LIST_FIELD_NUMBER: _ClassVar[int]
    HUB_PACKAGE_LIST_FIELD_NUMBER: _ClassVar[int]
    DAEMON_INFO_FIELD_NUMBER: _ClassVar[int]
    SESSION_DETAIL_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_LIST_FIELD_NUMBER: _ClassVar[int]
    UNDO_RESULT_FIELD_NUMBER: _ClassVar[int]
    AUDIT_LIST_FIELD_NUMBER: _ClassVar[int]
    USAGE_REPORT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIST_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ENTRY_FIELD_NUMBER: _ClassVar[int]
    SESSION_MATCHES_FIELD_NUMBER: _ClassVar[int]
    ERASURE_REPORT_FIELD_NUMBER: _ClassVar[int]
    LETTER_LIST_FIELD_NUMBER: _ClassVar[int]
    LETTER_FIELD_NUMBER: _ClassVar[int]
    CRON_RUN_FIELD_NUMBER: _ClassVar[int]
    CRON_RUN_LIST_FIELD_NUMBER: _ClassVar[int]
    DASHBOARD_LINK_FIELD_NUMBER: _ClassVar[int]
    TRASH_LIST_FIELD_NUMBER: _ClassVar[int]
    COMMAND_LIST_FIELD_NUMBER: _ClassVar[int]
    COMMAND_REPLY_FIELD_NUMBER: _ClassVar[int]
    SPENDING_GRANT_FIELD_NUMBER: _ClassVar[int]
    TURN_LIST_FIELD_NUMBER: _ClassVar[int]
    SESSION_INFO_FIELD_NUMBER: _ClassVar[int]
    DIFF_RESULT_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_TASK_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_TASK_LIST_FIELD_NUMBER: _ClassVar[int]
    BATCH_INFO_FIELD_NUMBER: _ClassVar[int]
    error: ErrorMsg
    pong: Pong
    response: SendResponse
    stream: StreamEvent
    sessions: SessionList
    compact: CompactResponse
    conversation_list: ConversationList
    provider_list: ProviderList
    provider_preset_list: ProviderPresetList
    mcp_list: McpList
    agent_info: AgentInfo
    agent_list: AgentList
    hub_event: HubEvent
    package_list: PackageList
    skill_list: SkillList
    service_log_output: ServiceLogOutput
    cron_info: CronInfo
    cron_list: CronList
    config: ConfigMsg
    stats: DaemonStats
    agent_event: AgentEventMsg
    model_list: ModelList
    hub_package_list: HubPackageList
    daemon_info: DaemonInfo
    session_detail: SessionDetail
    approval_list: ApprovalList
    undo_result: UndoResult
    audit_list: AuditList
    usage_report: UsageReport
    memory_list: MemoryList
    memory_entry: MemoryEntry
    session_matches: SessionMatches
    erasure_report: ErasureReport
    letter_list: LetterList
    letter: Letter
    cron_run: CronRun
    cron_run_list: CronRunList
    dashboard_link: DashboardLink
    trash_list: TrashList
    command_list: CommandList
    command_reply: CommandReply
    spending_grant: SpendingGrant
    turn_list: TurnList
    session_info: SessionInfo
    diff_result: DiffResult
    background_task: BackgroundTask
    background_task_list: BackgroundTaskList
    batch_info: BatchInfo
    def __init__(self, error: _Optional[_Union[ErrorMsg, _Mapping]] = ..., pong: _Optional[_Union[Pong, _Mapping]] = ..., response: _Optional[_Union[SendResponse, _Mapping]] = ..., stream: _Optional[_Union[StreamEvent, _Mapping]] = ..., sessions: _Optional[_Union[SessionList, _Mapping]] = ..., compact: _Optional[_Union[CompactResponse, _Mapping]] = ..., conversation_list: _Optional[_Union[ConversationList, _Mapping]] = ..., provider_list: _Optional[_Union[ProviderList, _Mapping]] = ..., provider_preset_list: _Optional[_Union[ProviderPresetList, _Mapping]] = ..., mcp_list: _Optional[_Union[McpList, _Mapping]] = ..., agent_info: _Optional[_Union[AgentInfo, _Mapping]] = ..., agent_list: _Optional[_Union[AgentList, _Mapping]] = ..., hub_event: _Optional[_Union[HubEvent, _Mapping]] = ..., package_list: _Optional[_Union[PackageList, _Mapping]] = ..., skill_list: _Optional[_Union[SkillList, _Mapping]] = ..., service_log_output: _Optional[_Union[ServiceLogOutput, _Mapping]] = ..., cron_info: _Optional[_Union[CronInfo, _Mapping]] = ..., cron_list: _Optional[_Union[CronList, _Mapping]] = ..., config: _Optional[_Union[ConfigMsg, _Mapping]] = ..., stats: _Optional[_Union[DaemonStats, _Mapping]] = ..., agent_event: _Optional[_Union[AgentEventMsg, _Mapping]] = ..., model_list: _Optional[_Union[ModelList, _Mapping]] = ..., hub_package_list: _Optional[_Union[HubPackageList, _Mapping]] = ..., daemon_info: _Optional[_Union[DaemonInfo, _Mapping]] = ..., session_detail: _Optional[_Union[SessionDetail, _Mapping]] = ..., approval_list: _Optional[_Union[ApprovalList, _Mapping]] = ..., undo_result: _Optional[_Union[UndoResult, _Mapping]] = ..., audit_list: _Optional[_Union[AuditList, _Mapping]] = ..., usage_report: _Optional[_Union[UsageReport, _Mapping]] = ..., memory_list: _Optional[_Union[MemoryList, _Mapping]] = ..., memory_entry: _Optional[_Union[MemoryEntry, _Mapping]] = ..., session_matches: _Optional[_Union[SessionMatches, _Mapping]] = ..., erasure_report: _Optional[_Union[ErasureReport, _Mapping]] = ..., letter_list: _Optional[_Union[LetterList, _Mapping]] = ..., letter: _Optional[_Union[Letter, _Mapping]] = ..., cron_run: _Optional[_Union[CronRun, _Mapping]] = ..., cron_run_list: _Optional[_Union[CronRunList, _Mapping]] = ..., dashboard_link: _Optional[_Union[DashboardLink, _Mapping]] = ..., trash_list: _Optional[_Union[TrashList, _Mapping]] = ..., command_list: _Optional[_Union[CommandList, _Mapping]] = ..., command_reply: _Optional[_Union[CommandReply, _Mapping]] = ..., spending_grant: _Optional[_Union[SpendingGrant, _Mapping]] = ..., turn_list: _Optional[_Union[TurnList, _Mapping]] = ..., session_info: _Optional[_Union[SessionInfo, _Mapping]] = ..., diff_result: _Optional[_Union[DiffResult, _Mapping]] = ..., background_task: _Optional[_Union[BackgroundTask, _Mapping]] = ..., background_task_list: _Optional[_Union[BackgroundTaskList, _Mapping]] = ..., batch_info: _Optional[_Union[BatchInfo, _Mapping]] = ...) -> None: ...

class SendMsg(_message.Message):
    __slots__ = ("agent", "content", "session", "sender", "cwd", "new_chat", "resume_file", "options")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    NEW_CHAT_FIELD_NUMBER: _ClassVar[int]
    RESUME_FILE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    content: str
    session: int
    sender: str
    cwd: str
    new_chat: bool
    resume_file: str
    options: TurnOptions
    def __init__(self, agent: _Optional[str] = ..., content: _Optional[str] = ..., session: _Optional[int] = ..., sender: _Optional[str] = ..., cwd: _Optional[str] = ..., new_chat: _Optional[bool] = ..., resume_file: _Optional[str] = ..., options: _Optional[_Union[TurnOptions, _Mapping]] = ...) -> None: ...

class StreamMsg(_message.Message):
    __slots__ = ("agent", "content", "session", "sender", "cwd", "new_chat", "resume_file", "options")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    NEW_CHAT_FIELD_NUMBER: _ClassVar[int]
    RESUME_FILE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    content: str
    session: int
    sender: str
    cwd: str
    new_chat: bool
    resume_file: str
    options: TurnOptions
    def __init__(self, agent: _Optional[str] = ..., content: _Optional[str] = ..., session: _Optional[int] = ..., sender: _Optional[str] = ..., cwd: _Optional[str] = ..., new_chat: _Optional[bool] = ..., resume_file: _Optional[str] = ..., options: _Optional[_Union[TurnOptions, _Mapping]] = ...) -> None: ...

class Ping(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Sessions(_message.Message):
    __slots__ = ("person", "limit", "closed", "cwd", "key")
    PERSON_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    person: str
    limit: int
    closed: bool
    cwd: str
    key: str
    def __init__(self, person: _Optional[str] = ..., limit: _Optional[int] = ..., closed: _Optional[bool] = ..., cwd: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class SubscribeEvents(_message.Message):
    __slots__ = ("extended",)
    EXTENDED_FIELD_NUMBER: _ClassVar[int]
    extended: bool
    def __init__(self, extended: _Optional[bool] = ...) -> None: ...

class GetConfig(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStats(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class KillMsg(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class DeleteSessionMsg(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class ErasureReport(_message.Message):
    __slots__ = ("sessions", "notes")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedScalarFieldContainer[int]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sessions: _Optional[_Iterable[int]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class RenameMsg(_message.Message):
    __slots__ = ("session", "title")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    session: int
    title: str
    def __init__(self, session: _Optional[int] = ..., title: _Optional[str] = ...) -> None: ...

class ReloadMsg(_message.Message):
    __slots__ = ("env",)
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENV_FIELD_NUMBER: _ClassVar[int]
    env: _containers.ScalarMap[str, str]
    def __init__(self, env: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CreateCronMsg(_message.Message):
    __slots__ = ("schedule", "skill", "session", "quiet_start", "quiet_end", "once", "prompt", "tz", "deliver", "when", "allow", "cwd", "agent", "model", "env", "message", "person")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    QUIET_START_FIELD_NUMBER: _ClassVar[int]
    QUIET_END_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    TZ_FIELD_NUMBER: _ClassVar[int]
    DELIVER_FIELD_NUMBER: _ClassVar[int]
    WHEN_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    schedule: str
    skill: str
    session: int
    quiet_start: str
    quiet_end: str
    once: bool
    prompt: str
    tz: str
    deliver: str
    when: str
    allow: _containers.RepeatedScalarFieldContainer[str]
    cwd: str
    agent: str
    model: str
    env: _containers.ScalarMap[str, str]
    message: str
    person: str
    def __init__(self, schedule: _Optional[str] = ..., skill: _Optional[str] = ..., session: _Optional[int] = ..., quiet_start: _Optional[str] = ..., quiet_end: _Optional[str] = ..., once: _Optional[bool] = ..., prompt: _Optional[str] = ..., tz: _Optional[str] = ..., deliver: _Optional[str] = ..., when: _Optional[str] = ..., allow: _Optional[_Iterable[str]] = ..., cwd: _Optional[str] = ..., agent: _Optional[str] = ..., model: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., message: _Optional[str] = ..., person: _Optional[str] = ...) -> None: ...

class EditCronMsg(_message.Message):
    __slots__ = ("job", "fields")
    JOB_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    job: CronInfo
    fields: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job: _Optional[_Union[CronInfo, _Mapping]] = ..., fields: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteCronMsg(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class ListCronsMsg(_message.Message):
    __slots__ = ("person",)
    PERSON_FIELD_NUMBER: _ClassVar[int]
    person: str
    def __init__(self, person: _Optional[str] = ...) -> None: ...

class CompactMsg(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class DaemonStats(_message.Message):
    __slots__ = ("uptime_secs", "active_sessions", "registered_agents", "active_model")
    UPTIME_SECS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    REGISTERED_AGENTS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_MODEL_FIELD_NUMBER: _ClassVar[int]
    uptime_secs: int
    active_sessions: int
    registered_agents: int
    active_model: str
    def __init__(self, uptime_secs: _Optional[int] = ..., active_sessions: _Optional[int] = ..., registered_agents: _Optional[int] = ..., active_model: _Optional[str] = ...) -> None: ...

class Pong(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CompactResponse(_message.Message):
    __slots__ = ("summary",)
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    summary: str
    def __init__(self, summary: _Optional[str] = ...) -> None: ...

class TokenUsage(_message.Message):
    __slots__ = ("prompt_tokens", "completion_tokens", "total_tokens", "cache_hit_tokens", "cache_miss_tokens", "reasoning_tokens")
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_HIT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_MISS_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REASONING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cache_hit_tokens: int
    cache_miss_tokens: int
    reasoning_tokens: int
    def __init__(self, prompt_tokens: _Optional[int] = ..., completion_tokens: _Optional[int] = ..., total_tokens: _Optional[int] = ..., cache_hit_tokens: _Optional[int] = ..., cache_miss_tokens: _Optional[int] = ..., reasoning_tokens: _Optional[int] = ...) -> None: ...

class SendResponse(_message.Message):
    __slots__ = ("agent", "content", "session", "provider", "model", "usage")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    agent: str
    content: str
    session: int
    provider: str
    model: str
    usage: TokenUsage
    def __init__(self, agent: _Optional[str] = ..., content: _Optional[str] = ..., session: _Optional[int] = ..., provider: _Optional[str] = ..., model: _Optional[str] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ...) -> None: ...

class ToolCallInfo(_message.Message):
    __slots__ = ("name", "arguments", "id", "overlaps")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OVERLAPS_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments: str
    id: str
    overlaps: bool
    def __init__(self, name: _Optional[str] = ..., arguments: _Optional[str] = ..., id: _Optional[str] = ..., overlaps: _Optional[bool] = ...) -> None: ...

class StreamEvent(_message.Message):
    __slots__ = ("start", "chunk", "thinking", "tool_start", "tool_result", "tools_complete", "end", "ask_user", "step_end", "step_restart", "notice", "steered", "answered", "task", "command_output", "todos", "seq")
    START_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    TOOL_START_FIELD_NUMBER: _ClassVar[int]
    TOOL_RESULT_FIELD_NUMBER: _ClassVar[int]
    TOOLS_COMPLETE_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    ASK_USER_FIELD_NUMBER: _ClassVar[int]
    STEP_END_FIELD_NUMBER: _ClassVar[int]
    STEP_RESTART_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    STEERED_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    COMMAND_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    TODOS_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    start: StreamStart
    chunk: StreamChunk
    thinking: StreamThinking
    tool_start: ToolStartEvent
    tool_result: ToolResultEvent
    tools_complete: ToolsCompleteEvent
    end: StreamEnd
    ask_user: AskUserEvent
    step_end: StepEndEvent
    step_restart: StepRestartEvent
    notice: NoticeEvent
    steered: SteeredEvent
    answered: AnsweredEvent
    task: TaskEvent
    command_output: CommandOutputEvent
    todos: TodosEvent
    seq: int
    def __init__(self, start: _Optional[_Union[StreamStart, _Mapping]] = ..., chunk: _Optional[_Union[StreamChunk, _Mapping]] = ..., thinking: _Optional[_Union[StreamThinking, _Mapping]] = ..., tool_start: _Optional[_Union[ToolStartEvent, _Mapping]] = ..., tool_result: _Optional[_Union[ToolResultEvent, _Mapping]] = ..., tools_complete: _Optional[_Union[ToolsCompleteEvent, _Mapping]] = ..., end: _Optional[_Union[StreamEnd, _Mapping]] = ..., ask_user: _Optional[_Union[AskUserEvent, _Mapping]] = ..., step_end: _Optional[_Union[StepEndEvent, _Mapping]] = ..., step_restart: _Optional[_Union[StepRestartEvent, _Mapping]] = ..., notice: _Optional[_Union[NoticeEvent, _Mapping]] = ..., steered: _Optional[_Union[SteeredEvent, _Mapping]] = ..., answered: _Optional[_Union[AnsweredEvent, _Mapping]] = ..., task: _Optional[_Union[TaskEvent, _Mapping]] = ..., command_output: _Optional[_Union[CommandOutputEvent, _Mapping]] = ..., todos: _Optional[_Union[TodosEvent, _Mapping]] = ..., seq: _Optional[int] = ...) -> None: ...

class StreamStart(_message.Message):
    __slots__ = ("agent", "session", "turn", "model", "queued", "content")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    session: int
    turn: int
    model: str
    queued: bool
    content: str
    def __init__(self, agent: _Optional[str] = ..., session: _Optional[int] = ..., turn: _Optional[int] = ..., model: _Optional[str] = ..., queued: _Optional[bool] = ..., content: _Optional[str] = ...) -> None: ...

class StreamChunk(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: str
    def __init__(self, content: _Optional[str] = ...) -> None: ...

class StreamThinking(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: str
    def __init__(self, content: _Optional[str] = ...) -> None: ...

class ToolStartEvent(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[ToolCallInfo]
    def __init__(self, calls: _Optional[_Iterable[_Union[ToolCallInfo, _Mapping]]] = ...) -> None: ...

class ToolResultEvent(_message.Message):
    __slots__ = ("call_id", "output", "duration_ms", "name", "is_error", "diff")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    output: str
    duration_ms: int
    name: str
    is_error: bool
    diff: str
    def __init__(self, call_id: _Optional[str] = ..., output: _Optional[str] = ..., duration_ms: _Optional[int] = ..., name: _Optional[str] = ..., is_error: _Optional[bool] = ..., diff: _Optional[str] = ...) -> None: ...

class ToolsCompleteEvent(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StreamEnd(_message.Message):
    __slots__ = ("agent", "error", "provider", "model", "usage", "session", "stop", "content", "steps", "cost_usd", "denied", "files")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    agent: str
    error: str
    provider: str
    model: str
    usage: TokenUsage
    session: int
    stop: str
    content: str
    steps: int
    cost_usd: float
    denied: _containers.RepeatedCompositeFieldContainer[Denial]
    files: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, agent: _Optional[str] = ..., error: _Optional[str] = ..., provider: _Optional[str] = ..., model: _Optional[str] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ..., session: _Optional[int] = ..., stop: _Optional[str] = ..., content: _Optional[str] = ..., steps: _Optional[int] = ..., cost_usd: _Optional[float] = ..., denied: _Optional[_Iterable[_Union[Denial, _Mapping]]] = ..., files: _Optional[_Iterable[str]] = ...) -> None: ...

class AskUserEvent(_message.Message):
    __slots__ = ("questions", "id", "approval")
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FIELD_NUMBER: _ClassVar[int]
    questions: _containers.RepeatedCompositeFieldContainer[AskQuestion]
    id: str
    approval: ApprovalInfo
    def __init__(self, questions: _Optional[_Iterable[_Union[AskQuestion, _Mapping]]] = ..., id: _Optional[str] = ..., approval: _Optional[_Union[ApprovalInfo, _Mapping]] = ...) -> None: ...

class AskQuestion(_message.Message):
    __slots__ = ("question", "header", "options", "multi_select")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    MULTI_SELECT_FIELD_NUMBER: _ClassVar[int]
    question: str
    header: str
    options: _containers.RepeatedCompositeFieldContainer[AskOption]
    multi_select: bool
    def __init__(self, question: _Optional[str] = ..., header: _Optional[str] = ..., options: _Optional[_Iterable[_Union[AskOption, _Mapping]]] = ..., multi_select: _Optional[bool] = ...) -> None: ...

class AskOption(_message.Message):
    __slots__ = ("label", "description")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    label: str
    description: str
    def __init__(self, label: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...

class ReplyToAsk(_message.Message):
    __slots__ = ("session", "content", "id")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    session: int
    content: str
    id: str
    def __init__(self, session: _Optional[int] = ..., content: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class ErrorMsg(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class SessionInfo(_message.Message):
    __slots__ = ("id", "agent", "created_by", "message_count", "alive_secs", "active", "title", "cwd", "updated_at", "cost_usd", "closed", "via")
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CREATED_BY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALIVE_SECS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    UPDATED_AT_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    VIA_FIELD_NUMBER: _ClassVar[int]
    id: int
    agent: str
    created_by: str
    message_count: int
    alive_secs: int
    active: bool
    title: str
    cwd: str
    updated_at: str
    cost_usd: float
    closed: bool
    via: str
    def __init__(self, id: _Optional[int] = ..., agent: _Optional[str] = ..., created_by: _Optional[str] = ..., message_count: _Optional[int] = ..., alive_secs: _Optional[int] = ..., active: _Optional[bool] = ..., title: _Optional[str] = ..., cwd: _Optional[str] = ..., updated_at: _Optional[str] = ..., cost_usd: _Optional[float] = ..., closed: _Optional[bool] = ..., via: _Optional[str] = ...) -> None: ...

class AgentEventMsg(_message.Message):
    __slots__ = ("agent", "session", "kind", "content", "timestamp")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    agent: str
    session: int
    kind: AgentEventKind
    content: str
    timestamp: str
    def __init__(self, agent: _Optional[str] = ..., session: _Optional[int] = ..., kind: _Optional[_Union[AgentEventKind, str]] = ..., content: _Optional[str] = ..., timestamp: _Optional[str] = ...) -> None: ...

class SessionList(_message.Message):
    __slots__ = ("sessions",)
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[SessionInfo]
    def __init__(self, sessions: _Optional[_Iterable[_Union[SessionInfo, _Mapping]]] = ...) -> None: ...

class ConfigMsg(_message.Message):
    __slots__ = ("config",)
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    config: str
    def __init__(self, config: _Optional[str] = ...) -> None: ...

class CronInfo(_message.Message):
    __slots__ = ("id", "schedule", "skill", "session", "quiet_start", "quiet_end", "once", "prompt", "tz", "deliver", "when", "allow", "cwd", "agent", "model", "message", "paused", "next_run", "state", "failures", "created_by", "problem", "person")
    ID_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    QUIET_START_FIELD_NUMBER: _ClassVar[int]
    QUIET_END_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    TZ_FIELD_NUMBER: _ClassVar[int]
    DELIVER_FIELD_NUMBER: _ClassVar[int]
    WHEN_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    NEXT_RUN_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    CREATED_BY_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    id: int
    schedule: str
    skill: str
    session: int
    quiet_start: str
    quiet_end: str
    once: bool
    prompt: str
    tz: str
    deliver: str
    when: str
    allow: _containers.RepeatedScalarFieldContainer[str]
    cwd: str
    agent: str
    model: str
    message: str
    paused: bool
    next_run: str
    state: str
    failures: int
    created_by: str
    problem: str
    person: str
    def __init__(self, id: _Optional[int] = ..., schedule: _Optional[str] = ..., skill: _Optional[str] = ..., session: _Optional[int] = ..., quiet_start: _Optional[str] = ..., quiet_end: _Optional[str] = ..., once: _Optional[bool] = ..., prompt: _Optional[str] = ..., tz: _Optional[str] = ..., deliver: _Optional[str] = ..., when: _Optional[str] = ..., allow: _Optional[_Iterable[str]] = ..., cwd: _Optional[str] = ..., agent: _Optional[str] = ..., model: _Optional[str] = ..., message: _Optional[str] = ..., paused: _Optional[bool] = ..., next_run: _Optional[str] = ..., state: _Optional[str] = ..., failures: _Optional[int] = ..., created_by: _Optional[str] = ..., problem: _Optional[str] = ..., person: _Optional[str] = ...) -> None: ...

class CronList(_message.Message):
    __slots__ = ("crons",)
    CRONS_FIELD_NUMBER: _ClassVar[int]
    crons: _containers.RepeatedCompositeFieldContainer[CronInfo]
    def __init__(self, crons: _Optional[_Iterable[_Union[CronInfo, _Mapping]]] = ...) -> None: ...

class ListAgentsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetAgentMsg(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class CreateAgentMsg(_message.Message):
    __slots__ = ("name", "config")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    name: str
    config: str
    def __init__(self, name: _Optional[str] = ..., config: _Optional[str] = ...) -> None: ...

class UpdateAgentMsg(_message.Message):
    __slots__ = ("name", "config")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    name: str
    config: str
    def __init__(self, name: _Optional[str] = ..., config: _Optional[str] = ...) -> None: ...

class DeleteAgentMsg(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListProvidersMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InstallPackageMsg(_message.Message):
    __slots__ = ("package", "branch", "path", "force", "preview", "plan")
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    package: str
    branch: str
    path: str
    force: bool
    preview: bool
    plan: str
    def __init__(self, package: _Optional[str] = ..., branch: _Optional[str] = ..., path: _Optional[str] = ..., force: _Optional[bool] = ..., preview: _Optional[bool] = ..., plan: _Optional[str] = ...) -> None: ...

class UninstallPackageMsg(_message.Message):
    __slots__ = ("package",)
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    package: str
    def __init__(self, package: _Optional[str] = ...) -> None: ...

class ListPackagesMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSkillsMsg(_message.Message):
    __slots__ = ("cwd",)
    CWD_FIELD_NUMBER: _ClassVar[int]
    cwd: str
    def __init__(self, cwd: _Optional[str] = ...) -> None: ...

class ListModelsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SearchHubMsg(_message.Message):
    __slots__ = ("query",)
    QUERY_FIELD_NUMBER: _ClassVar[int]
    query: str
    def __init__(self, query: _Optional[str] = ...) -> None: ...

class HubPackageInfo(_message.Message):
    __slots__ = ("name", "description", "skill_count", "mcp_count", "installed", "repository")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SKILL_COUNT_FIELD_NUMBER: _ClassVar[int]
    MCP_COUNT_FIELD_NUMBER: _ClassVar[int]
    INSTALLED_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    skill_count: int
    mcp_count: int
    installed: bool
    repository: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., skill_count: _Optional[int] = ..., mcp_count: _Optional[int] = ..., installed: _Optional[bool] = ..., repository: _Optional[str] = ...) -> None: ...

class HubPackageList(_message.Message):
    __slots__ = ("packages",)
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    packages: _containers.RepeatedCompositeFieldContainer[HubPackageInfo]
    def __init__(self, packages: _Optional[_Iterable[_Union[HubPackageInfo, _Mapping]]] = ...) -> None: ...

class SetEnabledMsg(_message.Message):
    __slots__ = ("kind", "name", "enabled")
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    kind: ResourceKind
    name: str
    enabled: bool
    def __init__(self, kind: _Optional[_Union[ResourceKind, str]] = ..., name: _Optional[str] = ..., enabled: _Optional[bool] = ...) -> None: ...

class ListConversationsMsg(_message.Message):
    __slots__ = ("agent", "sender")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    agent: str
    sender: str
    def __init__(self, agent: _Optional[str] = ..., sender: _Optional[str] = ...) -> None: ...

class ListMcpsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckMcpMsg(_message.Message):
    __slots__ = ("name", "reconnect", "approve")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RECONNECT_FIELD_NUMBER: _ClassVar[int]
    APPROVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    reconnect: bool
    approve: str
    def __init__(self, name: _Optional[str] = ..., reconnect: _Optional[bool] = ..., approve: _Optional[str] = ...) -> None: ...

class SetLocalMcpsMsg(_message.Message):
    __slots__ = ("mcps",)
    MCPS_FIELD_NUMBER: _ClassVar[int]
    mcps: _containers.RepeatedCompositeFieldContainer[McpInfo]
    def __init__(self, mcps: _Optional[_Iterable[_Union[McpInfo, _Mapping]]] = ...) -> None: ...

class SetEditorMcpsMsg(_message.Message):
    __slots__ = ("cwd", "servers")
    CWD_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    cwd: str
    servers: str
    def __init__(self, cwd: _Optional[str] = ..., servers: _Optional[str] = ...) -> None: ...

class SetProviderMsg(_message.Message):
    __slots__ = ("name", "config")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    name: str
    config: str
    def __init__(self, name: _Optional[str] = ..., config: _Optional[str] = ...) -> None: ...

class DeleteProviderMsg(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class SetActiveModelMsg(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class ListProviderPresetsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StartServiceMsg(_message.Message):
    __slots__ = ("name", "force")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    force: bool
    def __init__(self, name: _Optional[str] = ..., force: _Optional[bool] = ...) -> None: ...

class StopServiceMsg(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ServiceLogsMsg(_message.Message):
    __slots__ = ("name", "lines")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    name: str
    lines: int
    def __init__(self, name: _Optional[str] = ..., lines: _Optional[int] = ...) -> None: ...

class AgentInfo(_message.Message):
    __slots__ = ("name", "description", "config", "model", "max_iterations", "thinking", "members", "skills", "mcps", "compact_threshold", "compact_tool_max_len")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MAX_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    MCPS_FIELD_NUMBER: _ClassVar[int]
    COMPACT_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    COMPACT_TOOL_MAX_LEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    config: str
    model: str
    max_iterations: int
    thinking: bool
    members: _containers.RepeatedScalarFieldContainer[str]
    skills: _containers.RepeatedScalarFieldContainer[str]
    mcps: _containers.RepeatedScalarFieldContainer[str]
    compact_threshold: int
    compact_tool_max_len: int
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., config: _Optional[str] = ..., model: _Optional[str] = ..., max_iterations: _Optional[int] = ..., thinking: _Optional[bool] = ..., members: _Optional[_Iterable[str]] = ..., skills: _Optional[_Iterable[str]] = ..., mcps: _Optional[_Iterable[str]] = ..., compact_threshold: _Optional[int] = ..., compact_tool_max_len: _Optional[int] = ...) -> None: ...

class AgentList(_message.Message):
    __slots__ = ("agents",)
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[AgentInfo]
    def __init__(self, agents: _Optional[_Iterable[_Union[AgentInfo, _Mapping]]] = ...) -> None: ...

class ProviderInfo(_message.Message):
    __slots__ = ("name", "active", "config", "enabled")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    name: str
    active: bool
    config: str
    enabled: bool
    def __init__(self, name: _Optional[str] = ..., active: _Optional[bool] = ..., config: _Optional[str] = ..., enabled: _Optional[bool] = ...) -> None: ...

class ProviderList(_message.Message):
    __slots__ = ("providers",)
    PROVIDERS_FIELD_NUMBER: _ClassVar[int]
    providers: _containers.RepeatedCompositeFieldContainer[ProviderInfo]
    def __init__(self, providers: _Optional[_Iterable[_Union[ProviderInfo, _Mapping]]] = ...) -> None: ...

class PackageInfo(_message.Message):
    __slots__ = ("name", "description", "commit")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    commit: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., commit: _Optional[str] = ...) -> None: ...

class PackageList(_message.Message):
    __slots__ = ("packages",)
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    packages: _containers.RepeatedCompositeFieldContainer[PackageInfo]
    def __init__(self, packages: _Optional[_Iterable[_Union[PackageInfo, _Mapping]]] = ...) -> None: ...

class ServiceLogOutput(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: str
    def __init__(self, content: _Optional[str] = ...) -> None: ...

class SkillInfo(_message.Message):
    __slots__ = ("name", "enabled", "source", "source_kind", "description", "path", "allowed_tools", "warnings", "only_for_model")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_KIND_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ONLY_FOR_MODEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    enabled: bool
    source: str
    source_kind: SourceKind
    description: str
    path: str
    allowed_tools: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    only_for_model: bool
    def __init__(self, name: _Optional[str] = ..., enabled: _Optional[bool] = ..., source: _Optional[str] = ..., source_kind: _Optional[_Union[SourceKind, str]] = ..., description: _Optional[str] = ..., path: _Optional[str] = ..., allowed_tools: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., only_for_model: _Optional[bool] = ...) -> None: ...

class SkillList(_message.Message):
    __slots__ = ("skills", "unloaded")
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    UNLOADED_FIELD_NUMBER: _ClassVar[int]
    skills: _containers.RepeatedCompositeFieldContainer[SkillInfo]
    unloaded: _containers.RepeatedCompositeFieldContainer[SkillInfo]
    def __init__(self, skills: _Optional[_Iterable[_Union[SkillInfo, _Mapping]]] = ..., unloaded: _Optional[_Iterable[_Union[SkillInfo, _Mapping]]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "provider", "active", "enabled", "kind")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    name: str
    provider: str
    active: bool
    enabled: bool
    kind: ProviderKind
    def __init__(self, name: _Optional[str] = ..., provider: _Optional[str] = ..., active: _Optional[bool] = ..., enabled: _Optional[bool] = ..., kind: _Optional[_Union[ProviderKind, str]] = ...) -> None: ...

class ModelList(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ...) -> None: ...

class ConversationInfo(_message.Message):
    __slots__ = ("agent", "sender", "seq", "title", "file_path", "message_count", "alive_secs", "date", "session")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    FILE_PATH_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALIVE_SECS_FIELD_NUMBER: _ClassVar[int]
    DATE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    agent: str
    sender: str
    seq: int
    title: str
    file_path: str
    message_count: int
    alive_secs: int
    date: str
    session: int
    def __init__(self, agent: _Optional[str] = ..., sender: _Optional[str] = ..., seq: _Optional[int] = ..., title: _Optional[str] = ..., file_path: _Optional[str] = ..., message_count: _Optional[int] = ..., alive_secs: _Optional[int] = ..., date: _Optional[str] = ..., session: _Optional[int] = ...) -> None: ...

class ConversationList(_message.Message):
    __slots__ = ("conversations",)
    CONVERSATIONS_FIELD_NUMBER: _ClassVar[int]
    conversations: _containers.RepeatedCompositeFieldContainer[ConversationInfo]
    def __init__(self, conversations: _Optional[_Iterable[_Union[ConversationInfo, _Mapping]]] = ...) -> None: ...

class McpInfo(_message.Message):
    __slots__ = ("name", "command", "args", "env", "url", "auth", "source", "auto_restart", "enabled", "source_kind", "state", "problem", "tools", "held", "changes", "digest")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    AUTH_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    AUTO_RESTART_FIELD_NUMBER: _ClassVar[int]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_KIND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    name: str
    command: str
    args: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.ScalarMap[str, str]
    url: str
    auth: bool
    source: str
    auto_restart: bool
    enabled: bool
    source_kind: SourceKind
    state: str
    problem: str
    tools: _containers.RepeatedScalarFieldContainer[str]
    held: _containers.RepeatedScalarFieldContainer[str]
    changes: str
    digest: str
    def __init__(self, name: _Optional[str] = ..., command: _Optional[str] = ..., args: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., url: _Optional[str] = ..., auth: _Optional[bool] = ..., source: _Optional[str] = ..., auto_restart: _Optional[bool] = ..., enabled: _Optional[bool] = ..., source_kind: _Optional[_Union[SourceKind, str]] = ..., state: _Optional[str] = ..., problem: _Optional[str] = ..., tools: _Optional[_Iterable[str]] = ..., held: _Optional[_Iterable[str]] = ..., changes: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class McpList(_message.Message):
    __slots__ = ("mcps",)
    MCPS_FIELD_NUMBER: _ClassVar[int]
    mcps: _containers.RepeatedCompositeFieldContainer[McpInfo]
    def __init__(self, mcps: _Optional[_Iterable[_Union[McpInfo, _Mapping]]] = ...) -> None: ...

class ProviderPresetInfo(_message.Message):
    __slots__ = ("name", "kind", "base_url", "fixed_base_url", "default_model")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    BASE_URL_FIELD_NUMBER: _ClassVar[int]
    FIXED_BASE_URL_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_MODEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: ProviderKind
    base_url: str
    fixed_base_url: str
    default_model: str
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[ProviderKind, str]] = ..., base_url: _Optional[str] = ..., fixed_base_url: _Optional[str] = ..., default_model: _Optional[str] = ...) -> None: ...

class ProviderPresetList(_message.Message):
    __slots__ = ("presets",)
    PRESETS_FIELD_NUMBER: _ClassVar[int]
    presets: _containers.RepeatedCompositeFieldContainer[ProviderPresetInfo]
    def __init__(self, presets: _Optional[_Iterable[_Union[ProviderPresetInfo, _Mapping]]] = ...) -> None: ...

class HubEvent(_message.Message):
    __slots__ = ("step", "warning", "setup_output", "done")
    STEP_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    SETUP_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    step: HubStep
    warning: HubWarning
    setup_output: HubSetupOutput
    done: HubDone
    def __init__(self, step: _Optional[_Union[HubStep, _Mapping]] = ..., warning: _Optional[_Union[HubWarning, _Mapping]] = ..., setup_output: _Optional[_Union[HubSetupOutput, _Mapping]] = ..., done: _Optional[_Union[HubDone, _Mapping]] = ...) -> None: ...

class HubStep(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class HubWarning(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class HubSetupOutput(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: str
    def __init__(self, content: _Optional[str] = ...) -> None: ...

class HubDone(_message.Message):
    __slots__ = ("error", "plan")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    error: str
    plan: str
    def __init__(self, error: _Optional[str] = ..., plan: _Optional[str] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("token",)
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    token: str
    def __init__(self, token: _Optional[str] = ...) -> None: ...

class DaemonInfo(_message.Message):
    __slots__ = ("version", "pid", "running_turns", "model", "warnings", "tcp_port", "code_written_at")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    RUNNING_TURNS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    TCP_PORT_FIELD_NUMBER: _ClassVar[int]
    CODE_WRITTEN_AT_FIELD_NUMBER: _ClassVar[int]
    version: str
    pid: int
    running_turns: int
    model: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    tcp_port: int
    code_written_at: int
    def __init__(self, version: _Optional[str] = ..., pid: _Optional[int] = ..., running_turns: _Optional[int] = ..., model: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., tcp_port: _Optional[int] = ..., code_written_at: _Optional[int] = ...) -> None: ...

class StopMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Principal(_message.Message):
    __slots__ = ("channel", "owner", "attended", "group", "name", "bot")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ATTENDED_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    BOT_FIELD_NUMBER: _ClassVar[int]
    channel: str
    owner: bool
    attended: bool
    group: str
    name: str
    bot: bool
    def __init__(self, channel: _Optional[str] = ..., owner: _Optional[bool] = ..., attended: _Optional[bool] = ..., group: _Optional[str] = ..., name: _Optional[str] = ..., bot: _Optional[bool] = ...) -> None: ...

class TurnOptions(_message.Message):
    __slots__ = ("principal", "model", "mode", "allow", "env", "same_folder", "max_cost_usd", "schema", "key", "deliver", "quotes_others", "files", "voice", "effort", "typed", "quotes_agent")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PRINCIPAL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    SAME_FOLDER_FIELD_NUMBER: _ClassVar[int]
    MAX_COST_USD_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DELIVER_FIELD_NUMBER: _ClassVar[int]
    QUOTES_OTHERS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    VOICE_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    TYPED_FIELD_NUMBER: _ClassVar[int]
    QUOTES_AGENT_FIELD_NUMBER: _ClassVar[int]
    principal: Principal
    model: str
    mode: str
    allow: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.ScalarMap[str, str]
    same_folder: bool
    max_cost_usd: float
    schema: str
    key: str
    deliver: str
    quotes_others: bool
    files: _containers.RepeatedScalarFieldContainer[str]
    voice: bool
    effort: str
    typed: str
    quotes_agent: str
    def __init__(self, principal: _Optional[_Union[Principal, _Mapping]] = ..., model: _Optional[str] = ..., mode: _Optional[str] = ..., allow: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., same_folder: _Optional[bool] = ..., max_cost_usd: _Optional[float] = ..., schema: _Optional[str] = ..., key: _Optional[str] = ..., deliver: _Optional[str] = ..., quotes_others: _Optional[bool] = ..., files: _Optional[_Iterable[str]] = ..., voice: _Optional[bool] = ..., effort: _Optional[str] = ..., typed: _Optional[str] = ..., quotes_agent: _Optional[str] = ...) -> None: ...

class SteerMsg(_message.Message):
    __slots__ = ("session", "content", "sender", "principal", "key", "files", "quotes_agent")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    PRINCIPAL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    QUOTES_AGENT_FIELD_NUMBER: _ClassVar[int]
    session: int
    content: str
    sender: str
    principal: Principal
    key: str
    files: _containers.RepeatedScalarFieldContainer[str]
    quotes_agent: str
    def __init__(self, session: _Optional[int] = ..., content: _Optional[str] = ..., sender: _Optional[str] = ..., principal: _Optional[_Union[Principal, _Mapping]] = ..., key: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., quotes_agent: _Optional[str] = ...) -> None: ...

class CancelMsg(_message.Message):
    __slots__ = ("session", "turn")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    session: int
    turn: int
    def __init__(self, session: _Optional[int] = ..., turn: _Optional[int] = ...) -> None: ...

class AttachMsg(_message.Message):
    __slots__ = ("session", "turn", "after")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    session: int
    turn: int
    after: int
    def __init__(self, session: _Optional[int] = ..., turn: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...

class ApproveMsg(_message.Message):
    __slots__ = ("session", "id", "verdict", "reason")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    session: int
    id: str
    verdict: str
    reason: str
    def __init__(self, session: _Optional[int] = ..., id: _Optional[str] = ..., verdict: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class ApprovalInfo(_message.Message):
    __slots__ = ("call_id", "tool", "target", "reason", "diff", "diff_is_cut", "rules")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    DIFF_IS_CUT_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    tool: str
    target: str
    reason: str
    diff: str
    diff_is_cut: bool
    rules: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, call_id: _Optional[str] = ..., tool: _Optional[str] = ..., target: _Optional[str] = ..., reason: _Optional[str] = ..., diff: _Optional[str] = ..., diff_is_cut: _Optional[bool] = ..., rules: _Optional[_Iterable[str]] = ...) -> None: ...

class Denial(_message.Message):
    __slots__ = ("tool", "target", "reason")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    tool: str
    target: str
    reason: str
    def __init__(self, tool: _Optional[str] = ..., target: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class StepEndEvent(_message.Message):
    __slots__ = ("model", "context_tokens", "context_window", "session_cost_usd")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_WINDOW_FIELD_NUMBER: _ClassVar[int]
    SESSION_COST_USD_FIELD_NUMBER: _ClassVar[int]
    model: str
    context_tokens: int
    context_window: int
    session_cost_usd: float
    def __init__(self, model: _Optional[str] = ..., context_tokens: _Optional[int] = ..., context_window: _Optional[int] = ..., session_cost_usd: _Optional[float] = ...) -> None: ...

class StepRestartEvent(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class NoticeEvent(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class SteeredEvent(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: str
    def __init__(self, content: _Optional[str] = ...) -> None: ...

class AnsweredEvent(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class GetSessionMsg(_message.Message):
    __slots__ = ("session", "offset", "redact")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    REDACT_FIELD_NUMBER: _ClassVar[int]
    session: int
    offset: int
    redact: bool
    def __init__(self, session: _Optional[int] = ..., offset: _Optional[int] = ..., redact: _Optional[bool] = ...) -> None: ...

class SessionDetail(_message.Message):
    __slots__ = ("info", "messages", "more", "file_path", "context_tokens", "model", "mode", "effort")
    INFO_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    FILE_PATH_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    info: SessionInfo
    messages: _containers.RepeatedCompositeFieldContainer[HistoryMessage]
    more: bool
    file_path: str
    context_tokens: int
    model: str
    mode: str
    effort: str
    def __init__(self, info: _Optional[_Union[SessionInfo, _Mapping]] = ..., messages: _Optional[_Iterable[_Union[HistoryMessage, _Mapping]]] = ..., more: _Optional[bool] = ..., file_path: _Optional[str] = ..., context_tokens: _Optional[int] = ..., model: _Optional[str] = ..., mode: _Optional[str] = ..., effort: _Optional[str] = ...) -> None: ...

class HistoryMessage(_message.Message):
    __slots__ = ("role", "content", "thinking", "calls", "call_id", "is_error", "rewound")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    REWOUND_FIELD_NUMBER: _ClassVar[int]
    role: str
    content: str
    thinking: str
    calls: _containers.RepeatedCompositeFieldContainer[ToolCallInfo]
    call_id: str
    is_error: bool
    rewound: bool
    def __init__(self, role: _Optional[str] = ..., content: _Optional[str] = ..., thinking: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[ToolCallInfo, _Mapping]]] = ..., call_id: _Optional[str] = ..., is_error: _Optional[bool] = ..., rewound: _Optional[bool] = ...) -> None: ...

class ListApprovalsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ApprovalList(_message.Message):
    __slots__ = ("approvals",)
    APPROVALS_FIELD_NUMBER: _ClassVar[int]
    approvals: _containers.RepeatedCompositeFieldContainer[Waiting]
    def __init__(self, approvals: _Optional[_Iterable[_Union[Waiting, _Mapping]]] = ...) -> None: ...

class Waiting(_message.Message):
    __slots__ = ("session", "id", "approval")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FIELD_NUMBER: _ClassVar[int]
    session: int
    id: str
    approval: ApprovalInfo
    def __init__(self, session: _Optional[int] = ..., id: _Optional[str] = ..., approval: _Optional[_Union[ApprovalInfo, _Mapping]] = ...) -> None: ...

class UndoMsg(_message.Message):
    __slots__ = ("session", "edits")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    EDITS_FIELD_NUMBER: _ClassVar[int]
    session: int
    edits: str
    def __init__(self, session: _Optional[int] = ..., edits: _Optional[str] = ...) -> None: ...

class UndoResult(_message.Message):
    __slots__ = ("turn", "restored", "removed", "left")
    TURN_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    turn: int
    restored: _containers.RepeatedScalarFieldContainer[str]
    removed: _containers.RepeatedScalarFieldContainer[str]
    left: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, turn: _Optional[int] = ..., restored: _Optional[_Iterable[str]] = ..., removed: _Optional[_Iterable[str]] = ..., left: _Optional[_Iterable[str]] = ...) -> None: ...

class ListTrashMsg(_message.Message):
    __slots__ = ("match", "session")
    MATCH_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    match: str
    session: int
    def __init__(self, match: _Optional[str] = ..., session: _Optional[int] = ...) -> None: ...

class RestoreTrashMsg(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class EmptyTrashMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TrashList(_message.Message):
    __slots__ = ("items", "more", "freed")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    FREED_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TrashItem]
    more: bool
    freed: int
    def __init__(self, items: _Optional[_Iterable[_Union[TrashItem, _Mapping]]] = ..., more: _Optional[bool] = ..., freed: _Optional[int] = ...) -> None: ...

class TrashItem(_message.Message):
    __slots__ = ("id", "path", "size", "at", "session", "turn")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    id: str
    path: str
    size: int
    at: str
    session: int
    turn: int
    def __init__(self, id: _Optional[str] = ..., path: _Optional[str] = ..., size: _Optional[int] = ..., at: _Optional[str] = ..., session: _Optional[int] = ..., turn: _Optional[int] = ...) -> None: ...

class AuditMsg(_message.Message):
    __slots__ = ("session", "turn", "call_id", "limit")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    session: int
    turn: int
    call_id: str
    limit: int
    def __init__(self, session: _Optional[int] = ..., turn: _Optional[int] = ..., call_id: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class AuditList(_message.Message):
    __slots__ = ("rows",)
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[AuditRow]
    def __init__(self, rows: _Optional[_Iterable[_Union[AuditRow, _Mapping]]] = ...) -> None: ...

class AuditRow(_message.Message):
    __slots__ = ("at", "session", "turn", "call_id", "agent", "sender", "tool", "arguments", "decision", "rule", "outcome", "result", "duration_ms", "cost_usd")
    AT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    at: str
    session: int
    turn: int
    call_id: str
    agent: str
    sender: str
    tool: str
    arguments: str
    decision: str
    rule: str
    outcome: str
    result: str
    duration_ms: int
    cost_usd: float
    def __init__(self, at: _Optional[str] = ..., session: _Optional[int] = ..., turn: _Optional[int] = ..., call_id: _Optional[str] = ..., agent: _Optional[str] = ..., sender: _Optional[str] = ..., tool: _Optional[str] = ..., arguments: _Optional[str] = ..., decision: _Optional[str] = ..., rule: _Optional[str] = ..., outcome: _Optional[str] = ..., result: _Optional[str] = ..., duration_ms: _Optional[int] = ..., cost_usd: _Optional[float] = ...) -> None: ...

class GetUsageMsg(_message.Message):
    __slots__ = ("days", "session", "person")
    DAYS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    days: int
    session: int
    person: str
    def __init__(self, days: _Optional[int] = ..., session: _Optional[int] = ..., person: _Optional[str] = ...) -> None: ...

class UsageReport(_message.Message):
    __slots__ = ("rows", "day_cap_usd")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DAY_CAP_USD_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[UsageRow]
    day_cap_usd: float
    def __init__(self, rows: _Optional[_Iterable[_Union[UsageRow, _Mapping]]] = ..., day_cap_usd: _Optional[float] = ...) -> None: ...

class UsageRow(_message.Message):
    __slots__ = ("day", "model", "agent", "job", "calls", "prompt_tokens", "completion_tokens", "cache_hit_tokens", "cost_usd", "crashed_usd")
    DAY_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_HIT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    CRASHED_USD_FIELD_NUMBER: _ClassVar[int]
    day: str
    model: str
    agent: str
    job: str
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cache_hit_tokens: int
    cost_usd: float
    crashed_usd: float
    def __init__(self, day: _Optional[str] = ..., model: _Optional[str] = ..., agent: _Optional[str] = ..., job: _Optional[str] = ..., calls: _Optional[int] = ..., prompt_tokens: _Optional[int] = ..., completion_tokens: _Optional[int] = ..., cache_hit_tokens: _Optional[int] = ..., cost_usd: _Optional[float] = ..., crashed_usd: _Optional[float] = ...) -> None: ...

class ReserveSpendingMsg(_message.Message):
    __slots__ = ("model", "job", "usd", "tokens", "seconds", "beyond_day_usd", "beyond_day_tokens")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    USD_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    BEYOND_DAY_USD_FIELD_NUMBER: _ClassVar[int]
    BEYOND_DAY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    model: str
    job: str
    usd: float
    tokens: int
    seconds: int
    beyond_day_usd: bool
    beyond_day_tokens: bool
    def __init__(self, model: _Optional[str] = ..., job: _Optional[str] = ..., usd: _Optional[float] = ..., tokens: _Optional[int] = ..., seconds: _Optional[int] = ..., beyond_day_usd: _Optional[bool] = ..., beyond_day_tokens: _Optional[bool] = ...) -> None: ...

class SpendingGrant(_message.Message):
    __slots__ = ("id", "usd", "tokens")
    ID_FIELD_NUMBER: _ClassVar[int]
    USD_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    id: str
    usd: float
    tokens: int
    def __init__(self, id: _Optional[str] = ..., usd: _Optional[float] = ..., tokens: _Optional[int] = ...) -> None: ...

class SettleSpendingMsg(_message.Message):
    __slots__ = ("id", "spent")
    ID_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    spent: UsageRow
    def __init__(self, id: _Optional[str] = ..., spent: _Optional[_Union[UsageRow, _Mapping]] = ...) -> None: ...

class ListMemoryMsg(_message.Message):
    __slots__ = ("scope", "offset")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    scope: str
    offset: int
    def __init__(self, scope: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class GetMemoryMsg(_message.Message):
    __slots__ = ("scope", "name", "version")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    version: int
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class SearchMemoryMsg(_message.Message):
    __slots__ = ("scope", "query", "limit")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    scope: str
    query: str
    limit: int
    def __init__(self, scope: _Optional[str] = ..., query: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class ForgetMemoryMsg(_message.Message):
    __slots__ = ("scope", "name", "purge", "report")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PURGE_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    purge: bool
    report: bool
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., purge: _Optional[bool] = ..., report: _Optional[bool] = ...) -> None: ...

class RestoreMemoryMsg(_message.Message):
    __slots__ = ("scope", "name", "version")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    version: int
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class PinMemoryMsg(_message.Message):
    __slots__ = ("scope", "name", "pinned")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    pinned: bool
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., pinned: _Optional[bool] = ...) -> None: ...

class SaveMemoryMsg(_message.Message):
    __slots__ = ("scope", "name", "description", "content", "is_new")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    IS_NEW_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    description: str
    content: str
    is_new: bool
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., description: _Optional[str] = ..., content: _Optional[str] = ..., is_new: _Optional[bool] = ...) -> None: ...

class MemoryVersion(_message.Message):
    __slots__ = ("number", "kept_at")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    KEPT_AT_FIELD_NUMBER: _ClassVar[int]
    number: int
    kept_at: str
    def __init__(self, number: _Optional[int] = ..., kept_at: _Optional[str] = ...) -> None: ...

class MemoryEntry(_message.Message):
    __slots__ = ("name", "description", "content", "scope", "untrusted", "path", "score", "versions", "pinned")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    UNTRUSTED_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    content: str
    scope: str
    untrusted: bool
    path: str
    score: float
    versions: _containers.RepeatedCompositeFieldContainer[MemoryVersion]
    pinned: bool
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., content: _Optional[str] = ..., scope: _Optional[str] = ..., untrusted: _Optional[bool] = ..., path: _Optional[str] = ..., score: _Optional[float] = ..., versions: _Optional[_Iterable[_Union[MemoryVersion, _Mapping]]] = ..., pinned: _Optional[bool] = ...) -> None: ...

class MemoryList(_message.Message):
    __slots__ = ("entries", "notes", "more")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[MemoryEntry]
    notes: _containers.RepeatedScalarFieldContainer[str]
    more: bool
    def __init__(self, entries: _Optional[_Iterable[_Union[MemoryEntry, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., more: _Optional[bool] = ...) -> None: ...

class SearchSessionsMsg(_message.Message):
    __slots__ = ("scope", "query", "limit")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    scope: str
    query: str
    limit: int
    def __init__(self, scope: _Optional[str] = ..., query: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class SessionMatch(_message.Message):
    __slots__ = ("session", "title", "message", "role", "date", "excerpt")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    DATE_FIELD_NUMBER: _ClassVar[int]
    EXCERPT_FIELD_NUMBER: _ClassVar[int]
    session: int
    title: str
    message: int
    role: str
    date: str
    excerpt: str
    def __init__(self, session: _Optional[int] = ..., title: _Optional[str] = ..., message: _Optional[int] = ..., role: _Optional[str] = ..., date: _Optional[str] = ..., excerpt: _Optional[str] = ...) -> None: ...

class SessionMatches(_message.Message):
    __slots__ = ("matches", "notes")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[SessionMatch]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, matches: _Optional[_Iterable[_Union[SessionMatch, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class TaskEvent(_message.Message):
    __slots__ = ("number", "agent", "state", "detail", "session")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    number: int
    agent: str
    state: str
    detail: str
    session: int
    def __init__(self, number: _Optional[int] = ..., agent: _Optional[str] = ..., state: _Optional[str] = ..., detail: _Optional[str] = ..., session: _Optional[int] = ...) -> None: ...

class ListOutboxMsg(_message.Message):
    __slots__ = ("to", "person")
    TO_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    to: str
    person: str
    def __init__(self, to: _Optional[str] = ..., person: _Optional[str] = ...) -> None: ...

class WatchOutboxMsg(_message.Message):
    __slots__ = ("to",)
    TO_FIELD_NUMBER: _ClassVar[int]
    to: str
    def __init__(self, to: _Optional[str] = ...) -> None: ...

class ConfirmMsg(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Letter(_message.Message):
    __slots__ = ("id", "to", "text", "at", "session", "turn", "stop", "files")
    ID_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    id: str
    to: str
    text: str
    at: str
    session: int
    turn: int
    stop: str
    files: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., to: _Optional[str] = ..., text: _Optional[str] = ..., at: _Optional[str] = ..., session: _Optional[int] = ..., turn: _Optional[int] = ..., stop: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ...) -> None: ...

class LetterList(_message.Message):
    __slots__ = ("letters",)
    LETTERS_FIELD_NUMBER: _ClassVar[int]
    letters: _containers.RepeatedCompositeFieldContainer[Letter]
    def __init__(self, letters: _Optional[_Iterable[_Union[Letter, _Mapping]]] = ...) -> None: ...

class RunCronMsg(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class CronHistoryMsg(_message.Message):
    __slots__ = ("job", "limit", "latest_only", "person")
    JOB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    LATEST_ONLY_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    job: str
    limit: int
    latest_only: bool
    person: str
    def __init__(self, job: _Optional[str] = ..., limit: _Optional[int] = ..., latest_only: _Optional[bool] = ..., person: _Optional[str] = ...) -> None: ...

class CronRun(_message.Message):
    __slots__ = ("job", "due", "outcome", "detail", "session", "cost_usd", "seconds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    DUE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: str
    due: str
    outcome: str
    detail: str
    session: int
    cost_usd: float
    seconds: float
    def __init__(self, job: _Optional[str] = ..., due: _Optional[str] = ..., outcome: _Optional[str] = ..., detail: _Optional[str] = ..., session: _Optional[int] = ..., cost_usd: _Optional[float] = ..., seconds: _Optional[float] = ...) -> None: ...

class CronRunList(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[CronRun]
    def __init__(self, runs: _Optional[_Iterable[_Union[CronRun, _Mapping]]] = ...) -> None: ...

class OpenDashboardMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DashboardLink(_message.Message):
    __slots__ = ("url", "turned_on")
    URL_FIELD_NUMBER: _ClassVar[int]
    TURNED_ON_FIELD_NUMBER: _ClassVar[int]
    url: str
    turned_on: bool
    def __init__(self, url: _Optional[str] = ..., turned_on: _Optional[bool] = ...) -> None: ...

class ListCommandsMsg(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CommandList(_message.Message):
    __slots__ = ("commands",)
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    commands: _containers.RepeatedCompositeFieldContainer[CommandInfo]
    def __init__(self, commands: _Optional[_Iterable[_Union[CommandInfo, _Mapping]]] = ...) -> None: ...

class CommandInfo(_message.Message):
    __slots__ = ("name", "summary", "argument", "for_guests")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    ARGUMENT_FIELD_NUMBER: _ClassVar[int]
    FOR_GUESTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    summary: str
    argument: str
    for_guests: bool
    def __init__(self, name: _Optional[str] = ..., summary: _Optional[str] = ..., argument: _Optional[str] = ..., for_guests: _Optional[bool] = ...) -> None: ...

class RunCommandMsg(_message.Message):
    __slots__ = ("name", "argument", "session", "cwd", "sender", "principal")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    PRINCIPAL_FIELD_NUMBER: _ClassVar[int]
    name: str
    argument: str
    session: int
    cwd: str
    sender: str
    principal: Principal
    def __init__(self, name: _Optional[str] = ..., argument: _Optional[str] = ..., session: _Optional[int] = ..., cwd: _Optional[str] = ..., sender: _Optional[str] = ..., principal: _Optional[_Union[Principal, _Mapping]] = ...) -> None: ...

class CommandReply(_message.Message):
    __slots__ = ("text", "files", "link", "link_label")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    LINK_LABEL_FIELD_NUMBER: _ClassVar[int]
    text: str
    files: _containers.RepeatedScalarFieldContainer[str]
    link: str
    link_label: str
    def __init__(self, text: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., link: _Optional[str] = ..., link_label: _Optional[str] = ...) -> None: ...

class CommandOutputEvent(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class TodosEvent(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TodoItem]
    def __init__(self, items: _Optional[_Iterable[_Union[TodoItem, _Mapping]]] = ...) -> None: ...

class TodoItem(_message.Message):
    __slots__ = ("text", "status")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    text: str
    status: str
    def __init__(self, text: _Optional[str] = ..., status: _Optional[str] = ...) -> None: ...

class ListTurnsMsg(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class TurnList(_message.Message):
    __slots__ = ("turns",)
    TURNS_FIELD_NUMBER: _ClassVar[int]
    turns: _containers.RepeatedCompositeFieldContainer[TurnInfo]
    def __init__(self, turns: _Optional[_Iterable[_Union[TurnInfo, _Mapping]]] = ...) -> None: ...

class TurnInfo(_message.Message):
    __slots__ = ("number", "text", "mode", "answer")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    number: int
    text: str
    mode: str
    answer: str
    def __init__(self, number: _Optional[int] = ..., text: _Optional[str] = ..., mode: _Optional[str] = ..., answer: _Optional[str] = ...) -> None: ...

class RewindMsg(_message.Message):
    __slots__ = ("session", "turn", "conversation", "files", "edits")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    EDITS_FIELD_NUMBER: _ClassVar[int]
    session: int
    turn: int
    conversation: bool
    files: bool
    edits: str
    def __init__(self, session: _Optional[int] = ..., turn: _Optional[int] = ..., conversation: _Optional[bool] = ..., files: _Optional[bool] = ..., edits: _Optional[str] = ...) -> None: ...

class ForkMsg(_message.Message):
    __slots__ = ("session", "turn")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    session: int
    turn: int
    def __init__(self, session: _Optional[int] = ..., turn: _Optional[int] = ...) -> None: ...

class GetDiffMsg(_message.Message):
    __slots__ = ("session", "whole_session")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    WHOLE_SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    whole_session: bool
    def __init__(self, session: _Optional[int] = ..., whole_session: _Optional[bool] = ...) -> None: ...

class DiffResult(_message.Message):
    __slots__ = ("turn", "files", "more")
    TURN_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    turn: int
    files: _containers.RepeatedCompositeFieldContainer[FileDiff]
    more: int
    def __init__(self, turn: _Optional[int] = ..., files: _Optional[_Iterable[_Union[FileDiff, _Mapping]]] = ..., more: _Optional[int] = ...) -> None: ...

class FileDiff(_message.Message):
    __slots__ = ("path", "diff", "remark")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    REMARK_FIELD_NUMBER: _ClassVar[int]
    path: str
    diff: str
    remark: str
    def __init__(self, path: _Optional[str] = ..., diff: _Optional[str] = ..., remark: _Optional[str] = ...) -> None: ...

class StartTaskMsg(_message.Message):
    __slots__ = ("prompt", "person", "agent", "model", "cwd", "mode", "allow", "schema", "max_cost_usd", "env", "worktree", "batch", "check_only", "taint", "untrusted_links")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    MAX_COST_USD_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    WORKTREE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    TAINT_FIELD_NUMBER: _ClassVar[int]
    UNTRUSTED_LINKS_FIELD_NUMBER: _ClassVar[int]
    prompt: str
    person: str
    agent: str
    model: str
    cwd: str
    mode: str
    allow: _containers.RepeatedScalarFieldContainer[str]
    schema: str
    max_cost_usd: float
    env: _containers.ScalarMap[str, str]
    worktree: bool
    batch: BatchTerms
    check_only: bool
    taint: _containers.RepeatedScalarFieldContainer[str]
    untrusted_links: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, prompt: _Optional[str] = ..., person: _Optional[str] = ..., agent: _Optional[str] = ..., model: _Optional[str] = ..., cwd: _Optional[str] = ..., mode: _Optional[str] = ..., allow: _Optional[_Iterable[str]] = ..., schema: _Optional[str] = ..., max_cost_usd: _Optional[float] = ..., env: _Optional[_Mapping[str, str]] = ..., worktree: _Optional[bool] = ..., batch: _Optional[_Union[BatchTerms, _Mapping]] = ..., check_only: _Optional[bool] = ..., taint: _Optional[_Iterable[str]] = ..., untrusted_links: _Optional[_Iterable[str]] = ...) -> None: ...

class BatchTerms(_message.Message):
    __slots__ = ("id", "key", "concurrency", "max_cost_usd")
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    MAX_COST_USD_FIELD_NUMBER: _ClassVar[int]
    id: str
    key: str
    concurrency: int
    max_cost_usd: float
    def __init__(self, id: _Optional[str] = ..., key: _Optional[str] = ..., concurrency: _Optional[int] = ..., max_cost_usd: _Optional[float] = ...) -> None: ...

class OpenBatchMsg(_message.Message):
    __slots__ = ("name", "fresh", "person")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    fresh: bool
    person: str
    def __init__(self, name: _Optional[str] = ..., fresh: _Optional[bool] = ..., person: _Optional[str] = ...) -> None: ...

class BatchInfo(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListTasksMsg(_message.Message):
    __slots__ = ("person", "batches", "limit", "offset")
    PERSON_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    person: str
    batches: bool
    limit: int
    offset: int
    def __init__(self, person: _Optional[str] = ..., batches: _Optional[bool] = ..., limit: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class TaskRef(_message.Message):
    __slots__ = ("id", "person")
    ID_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    id: int
    person: str
    def __init__(self, id: _Optional[int] = ..., person: _Optional[str] = ...) -> None: ...

class DeleteTasksMsg(_message.Message):
    __slots__ = ("id", "batch", "person")
    ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    id: int
    batch: str
    person: str
    def __init__(self, id: _Optional[int] = ..., batch: _Optional[str] = ..., person: _Optional[str] = ...) -> None: ...

class SteerTaskMsg(_message.Message):
    __slots__ = ("id", "person", "text")
    ID_FIELD_NUMBER: _ClassVar[int]
    PERSON_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    id: int
    person: str
    text: str
    def __init__(self, id: _Optional[int] = ..., person: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class BackgroundTask(_message.Message):
    __slots__ = ("id", "state", "prompt", "agent", "cwd", "activity", "session", "parent", "worktree", "worker", "created", "max_cost_usd", "cost_usd", "result", "patch", "transcript", "throttled", "can_go_on", "taint", "untrusted_links", "round", "origin", "base_commit")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    WORKTREE_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    MAX_COST_USD_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    TRANSCRIPT_FIELD_NUMBER: _ClassVar[int]
    THROTTLED_FIELD_NUMBER: _ClassVar[int]
    CAN_GO_ON_FIELD_NUMBER: _ClassVar[int]
    TAINT_FIELD_NUMBER: _ClassVar[int]
    UNTRUSTED_LINKS_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    BASE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    id: int
    state: str
    prompt: str
    agent: str
    cwd: str
    activity: str
    session: int
    parent: int
    worktree: str
    worker: str
    created: str
    max_cost_usd: float
    cost_usd: float
    result: StreamEnd
    patch: str
    transcript: str
    throttled: bool
    can_go_on: bool
    taint: _containers.RepeatedScalarFieldContainer[str]
    untrusted_links: _containers.RepeatedScalarFieldContainer[str]
    round: int
    origin: str
    base_commit: str
    def __init__(self, id: _Optional[int] = ..., state: _Optional[str] = ..., prompt: _Optional[str] = ..., agent: _Optional[str] = ..., cwd: _Optional[str] = ..., activity: _Optional[str] = ..., session: _Optional[int] = ..., parent: _Optional[int] = ..., worktree: _Optional[str] = ..., worker: _Optional[str] = ..., created: _Optional[str] = ..., max_cost_usd: _Optional[float] = ..., cost_usd: _Optional[float] = ..., result: _Optional[_Union[StreamEnd, _Mapping]] = ..., patch: _Optional[str] = ..., transcript: _Optional[str] = ..., throttled: _Optional[bool] = ..., can_go_on: _Optional[bool] = ..., taint: _Optional[_Iterable[str]] = ..., untrusted_links: _Optional[_Iterable[str]] = ..., round: _Optional[int] = ..., origin: _Optional[str] = ..., base_commit: _Optional[str] = ...) -> None: ...

class BackgroundTaskList(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[BackgroundTask]
    def __init__(self, tasks: _Optional[_Iterable[_Union[BackgroundTask, _Mapping]]] = ...) -> None: ...
