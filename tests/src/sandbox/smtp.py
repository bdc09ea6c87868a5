"""A mail server made of aiosmtpd. It logs its port, and then each message as Python's own parser reads it.

Arguments: starttls, implicit or none; a certificate; its key. The recipient's name chooses the server's answer.
"""

import asyncio
import email
import email.policy
import json
import ssl
import sys

from aiosmtpd.smtp import SMTP, AuthResult

FIRST_TIME = {"full": "452 4.2.2 Mailbox full", "grey": "451 4.7.1 Greylisted", "busy": "451 4.3.2 Not accepting messages"}
ALWAYS = {"unknown": "550 5.1.1 No such user", "spam": "554 5.7.1 Refused by policy"}


def log(*words):
    print(*words, file=sys.stderr, flush=True)


class Handler:
    def __init__(self):
        self.seen = set()

    def is_new(self, event):
        is_new = event not in self.seen
        self.seen.add(event)
        return is_new

    async def handle_RCPT(self, server, session, envelope, address, options):
        name = address.split("@")[0]
        envelope.rcpt_tos.append(address)
        return ALWAYS.get(name) or (self.is_new(address) and FIRST_TIME.get(name)) or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        log("mail:", json.dumps({
            "to": envelope.rcpt_tos,
            "encrypted": server.transport.get_extra_info("ssl_object") is not None,
            "connection": session.peer[1],
            "headers": {name.lower(): str(value) for name, value in message.items()},
            "parts": {part.get_content_type(): part.get_content().replace("\r\n", "\n").rstrip()
                      for part in message.walk() if not part.is_multipart()},
        }))
        name = envelope.rcpt_tos[0].split("@")[0]
        if name == "dropped" and self.is_new(name):
            server.transport.abort()
        if name == "stalled" and self.is_new(name):
            await asyncio.Event().wait()
        return "250 2.0.0 Queued"


def authenticate(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"shop", b"sandbox-password"), handled=False)


async def serve(mode, certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    handler, upgrades = Handler(), mode == "starttls"
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(handler, hostname="sandbox", tls_context=tls if upgrades else None, require_starttls=upgrades,
                     authenticator=authenticate, auth_required=mode != "none", auth_require_tls=upgrades),
        "127.0.0.1", 0, ssl=tls if mode == "implicit" else None)
    log("port:", server.sockets[0].getsockname()[1])
    await server.serve_forever()


asyncio.run(serve(*sys.argv[1:]))
