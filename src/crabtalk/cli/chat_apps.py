"""`crabtalk telegram`, and the other chat apps."""

from crabtalk.cli.channel import channel_group, qr_login, token_login

telegram = channel_group(
    "Telegram",
    token_login(
        "In Telegram, send /newbot to @BotFather (https://t.me/BotFather) to get a token.",
        token="Token",
    ),
)
discord = channel_group(
    "Discord",
    token_login(
        "At https://discord.com/developers/applications, make an application. On its Bot page, "
        "turn on Message Content Intent, and reset the token.",
        token="Token",
    ),
)
slack = channel_group(
    "Slack",
    token_login(
        "At https://api.slack.com/apps, make an app from the manifest in docs/guides/slack.md, and "
        "install it. Under Basic Information, make an app-level token with connections:write.",
        token="Bot token (xoxb-)",
        app_token="App-level token (xapp-)",
    ),
)
trello = channel_group(
    "Trello",
    token_login(
        "Sign in to Trello with an account for the bot. At https://trello.com/power-ups/admin, "
        "make a Power-Up and its API key, and follow the Token link beside the key.",
        api_key="API key",
        token="Token",
    ),
)
wechat = channel_group("WeChat", qr_login("Scan this with WeChat, and confirm on the phone."))
whatsapp = channel_group("WhatsApp", qr_login("Scan this in WhatsApp, under Linked devices."))
