"""A stand-in for an internal ticket API, which keeps its tickets in memory.

TICKET_TOKEN=example-token python3 server.py [PORT]
"""

import contextlib
import hmac
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TICKETS = [
    {"id": 1, "status": "open", "title": "The printer on floor 3 jams", "body": "Only with double-sided jobs."},
    {"id": 2, "status": "closed", "title": "VPN drops every hour", "body": "Fixed by renewing the certificate."},
    {"id": 3, "status": "open", "title": "VPN 客户端无法登录", "body": "升级之后提示证书过期。"},
]


class TicketApi(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.find)

    def do_POST(self):
        self.answer(self.create)

    def answer(self, work):
        offered, expected = self.headers.get("Authorization", ""), f"Bearer {os.environ['TICKET_TOKEN']}"
        known = hmac.compare_digest(offered.encode(), expected.encode())
        status, result = work() if known else (401, {"message": "The ticket API refused the token."})
        body = json.dumps(result).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def find(self):
        url = urlsplit(self.path)
        if url.path != "/tickets":
            ticket = next((each for each in TICKETS if url.path == f"/tickets/{each['id']}"), None)
            return (200, ticket) if ticket else (404, {"message": "There is no such ticket."})
        wanted = dict(parse_qsl(url.query))
        found = [
            {key: ticket[key] for key in ("id", "status", "title")}
            for ticket in TICKETS
            if wanted.get("query", "").casefold() in f"{ticket['title']} {ticket['body']}".casefold()
            and wanted.get("status") in (None, ticket["status"])
        ]
        return 200, {"tickets": found}

    def create(self):
        try:
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fields = {"title": given["title"], "body": given.get("body", ""), "from": given.get("from")}
        except (ValueError, KeyError, TypeError):
            return 400, {"message": "A ticket is a JSON object with a title."}
        TICKETS.append({"id": len(TICKETS) + 1, "status": "open", **fields})
        return 201, TICKETS[-1]


if __name__ == "__main__":
    if not os.environ.get("TICKET_TOKEN"):
        sys.exit("Set TICKET_TOKEN to the token that clients must send.")
    with HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), TicketApi) as server:
        print(f"Listening on 127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
