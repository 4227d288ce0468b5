"""`crabtalk telegram`, and the other chat apps."""

from crabtalk.cli.channel import channel_group, pasted, scanned

telegram = channel_group(
    "Telegram",
    pasted(
        "In Telegram, send /newbot to @BotFather (https://t.me/BotFather) to get a token.",
        token="Token",
    ),
)
discord = channel_group(
    "Discord",
    pasted(
        "At https://discord.com/developers/applications, make an application. On its Bot page, "
        "turn on Message Content Intent, and reset the token.",
        token="Token",
    ),
)
slack = channel_group(
    "Slack",
    pasted(
        "At https://api.slack.com/apps, make an app from the manifest in docs/guides/slack.md, and "
        "install it. Under Basic Information, make an app-level token with connections:write.",
        token="Bot token (xoxb-)",
        app_token="App-level token (xapp-)",
    ),
)
trello = channel_group(
    "Trello",
    pasted(
        "Sign in to Trello with an account for the bot. At https://trello.com/power-ups/admin, "
        "make a Power-Up and its API key, and follow the Token link beside the key.",
        api_key="API key",
        token="Token",
    ),
)
wechat = channel_group("WeChat", scanned("Scan this with WeChat, and confirm on the phone."))
whatsapp = channel_group("WhatsApp", scanned("Scan this in WhatsApp, under Linked devices."))
